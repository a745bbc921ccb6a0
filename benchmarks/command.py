"""Time whole commands: the README's chain against an earlier release's, and a sweep with more or fewer workers.

The corpus and the models must be cached, so run the README's command once first. Scores are never taken from the cache.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.case import Result, timed_python

HERE = Path(__file__).parents[1]
README_CHAIN = ("run", "scale=laptop", "ratio=1", "score.cache=false")
FIRST_INSTRUMENTS = ("instruments.quality=fluency", "instruments.toxicity=nli", "instruments.political_lean=nli")
SWEEP = ("sweep", "scale=laptop", "ratio=0,0.5,1", "seed=0,1", "generations=3", "score.cache=false")
SWEEP_CHAINS = 6


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.command", description=__doc__)
    parser.add_argument("--release", type=Path, help="a checkout of the release; without it, the sweep is timed")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings, as for `chain run`")
    options = parser.parse_args(arguments)
    if options.release:
        compare_with_release(options.release, options.set)
    else:
        compare_workers(options.set)
    return 0


def compare_with_release(release: Path, settings: Sequence[str]) -> None:
    """Print the time and memory of the README's chain in the release, and of three forms of it today."""
    theirs = timed_command(release, [*README_CHAIN, *settings])
    print(f"The release: {theirs['seconds']:.0f} s, {theirs['peak_bytes'] / 1e9:.1f} GB", flush=True)
    forms = {"Today": (), "With the release's instruments": FIRST_INSTRUMENTS, "In float32": ("dtype=float32",)}
    for name, extra in forms.items():
        ours = timed_command(HERE, [*README_CHAIN, *settings, *extra])
        ratio = theirs["seconds"] / ours["seconds"]
        print(f"{name}: {ours['seconds']:.0f} s, {ours['peak_bytes'] / 1e9:.1f} GB, ratio {ratio:.2f}", flush=True)


def compare_workers(settings: Sequence[str]) -> None:
    """Print a sweep's chains per hour with one worker on all cores, and with one worker on each."""
    for workers in sorted({1, os.cpu_count() or 1}):
        seconds = timed_command(HERE, [*SWEEP, f"site.workers={workers}", *settings])["seconds"]
        print(f"{workers} at a time: {seconds:.0f} s, {3600 * SWEEP_CHAINS / seconds:.0f} chains an hour", flush=True)


def timed_command(checkout: Path, arguments: Sequence[str]) -> Result:
    """Run `python -m chain` with the code in `checkout`, into an empty folder."""
    with tempfile.TemporaryDirectory(prefix="driftchain-") as out, contextlib.chdir(checkout):
        return timed_python(["-m", "chain", *arguments, f"out={out}/runs"], Path(out) / "log")


if __name__ == "__main__":
    sys.exit(main())
