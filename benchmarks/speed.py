"""Time Driftchain against transformers and llama.cpp, with the same posts, model and threads.

Repeat the command to resume it. docs/performance.md has the method.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks import report, sides
from benchmarks.case import SETTINGS, Case, fair_max_new_tokens
from benchmarks.report import Row
from benchmarks.sides import Side
from chain.corpus.prepare import name_of
from driftchain.common.errors import ChainError, UserError

MODELS = ("HuggingFaceTB/SmolLM2-135M",)
STAGES = ("training", "decoding", "chain")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("corpora", nargs="+", help="files or folders of posts")
    parser.add_argument("--models", nargs="+", default=MODELS, help="hub ids or folders")
    parser.add_argument("--stages", nargs="+", default=STAGES, choices=STAGES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batches", nargs="+", type=int, default=sides.BATCHES, help="batch sizes to try for generate")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings, as for `chain run`")
    parser.add_argument("--llama-server", default="llama-server", help="llama.cpp's program; skipped if not found")
    parser.add_argument("--out", type=Path, default=Path("speed.jsonl"), help="the file that stores the measurements")
    options = parser.parse_args(arguments)
    program = shutil.which(options.llama_server)
    if not program:
        print(f"{options.llama_server} was not found, so llama.cpp is left out. See --llama-server.", file=sys.stderr)

    if options.out.exists():
        print(f"Resuming from {options.out}. Delete it if the code or the machine has changed.", file=sys.stderr)

    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
    rows: list[Row] = []
    try:
        with tempfile.TemporaryDirectory(prefix="driftchain-") as scratch:
            # All cases are checked first, so that a mistake in the last one is reported at once.
            cases = [
                _make_case(model, corpus, options.set, Path(scratch))
                for model in options.models
                for corpus in options.corpora
            ]
            for case in cases:
                rows += _Comparison(case, options.repeats, options.out).run(options.stages, options.batches, program)
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    print(report.table(rows))
    return 0


def _make_case(model: str, corpus: str, settings: Sequence[str], scratch: Path) -> Case:
    """Check the settings and the corpus, and return a case with a new scratch folder."""
    case = Case((*SETTINGS, f"model.names=[{model}]", f"dataset.path={corpus}", *settings), scratch)
    if "auto" in (case.config.dtype, case.config.device):
        raise ChainError(
            "Every tool must use the same dtype and device, so neither can be auto. "
            "Set both, as in --set device=cuda dtype=bfloat16."
        )
    case.pool()  # This raises if the corpus cannot be read.
    if not any(setting.lstrip("+").startswith("sampling.max_new_tokens=") for setting in settings):
        case = replace(case, arguments=(*case.arguments, f"sampling.max_new_tokens={fair_max_new_tokens(case)}"))
    return replace(case, scratch=Path(tempfile.mkdtemp(dir=scratch)))


class _Comparison:
    """Measures every side on one case, stage by stage. A measurement that is already in `out` is not taken again."""

    def __init__(self, case: Case, repeats: int, out: Path) -> None:
        self._case = case
        self._repeats = repeats
        self._out = out
        self._stored: list[Row] = list(map(json.loads, out.read_text().splitlines())) if out.exists() else []

    def run(self, stages: Sequence[str], batches: Sequence[int], llama_server: str | None) -> list[Row]:
        rows = []
        batch = max(batches)
        if "training" in stages:
            rows += self._stage("training", sides.training())
        if "decoding" in stages:
            decoded = self._stage("decoding", sides.decoding(self._case.config.train_size, batches, llama_server))
            rows += decoded
            # The baseline's whole chain uses the batch size at which `generate` was fastest.
            batch = int(report.best_variants(decoded)["generate"].split()[-1])
        if "chain" in stages:
            rows += self._stage("chain", sides.whole_chain(batch))
        shutil.rmtree(self._case.scratch)
        return rows

    def _stage(self, stage: str, all_sides: list[Side]) -> list[Row]:
        """Measure every variant in the first repeat, then only each side's best. Each repeat reverses the order."""
        if self._case.config.dtype == "mixed":
            all_sides = sides.in_both_precisions(all_sides)
        rows = []
        remaining = all_sides
        try:
            for repeat in range(self._repeats):
                for side in reversed(remaining) if repeat % 2 else remaining:
                    rows.append(self._measure(stage, side, repeat))
                    best = report.best_variants(rows)
                    for other in remaining:  # Free the memory of the variants that have lost.
                        if best.get(other.name) != other.variant:
                            other.close()
                remaining = [side for side in remaining if best[side.name] == side.variant]
        finally:
            for side in all_sides:
                side.close()
        return rows

    def _measure(self, stage: str, side: Side, repeat: int) -> Row:
        case, config = self._case, self._case.config
        key: Row = {"arguments": list(case.arguments), "stage": stage, "repeat": repeat}
        key |= {"side": side.name, "variant": side.variant}
        for stored in self._stored:
            if all(stored[name] == value for name, value in key.items()):
                return stored
        if stage == "decoding" and not case.fine_tuned_folder.exists():
            trainer = Side("", "ours.save_fine_tuned")
            trainer.measure(case, 0)
            trainer.close()
        model, corpus = Path(config.model.names[0]).name, name_of(config.dataset)
        row: Row = {"model": model, "corpus": corpus, "cap": config.sampling.max_new_tokens, **key}
        row |= side.measure(case, repeat)
        with self._out.open("a") as file:
            file.write(json.dumps(row) + "\n")
        summary = f"{row['work']:,} in {row['seconds']:.1f} s"
        print(f"{model}, {corpus}, {stage} {repeat + 1}: {side.name} {side.variant}: {summary}", file=sys.stderr)
        return row


if __name__ == "__main__":
    sys.exit(main())
