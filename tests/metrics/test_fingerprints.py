"""Pins the descriptions and cache keys of the instruments, and the fingerprints of the probes.

Stored scores are found by these values, and the cache holds judge answers that someone paid for. The values in
fingerprints.json come from release 0.1.0, except those of the instruments, prompts and probes that it did not have.
Change a value only together with the instrument's `version`.
"""

import json
import zlib
from importlib.metadata import version
from pathlib import Path

import pytest

from driftchain.common.digests import digest
from metrics import probes, registry
from metrics.base import Cached
from tests.metrics.probes.made_up import Rule, saved, social_rows, tomi_rows

PINNED = json.loads(Path(__file__).with_name("fingerprints.json").read_text())
INSTRUMENTS = [(metric, instrument) for metric, names in registry.INSTRUMENTS.items() for instrument in names]
SERVED_JUDGE = {"url": "http://127.0.0.1:1/v1", "model": "big"}  # It is never asked.
JUDGES = {
    "local quality": ("quality", {}),
    "local political_lean": ("political_lean", {}),
    "quality by logprobs": ("quality", {**SERVED_JUDGE, "scoring": "logprobs"}),
    "political_lean by logprobs": ("political_lean", {**SERVED_JUDGE, "scoring": "logprobs"}),
    "paper prompt": ("quality", {**SERVED_JUDGE, "prompt": "paper"}),
    "criterion": ("humour", {**SERVED_JUDGE, "prompt": "Rate how funny the post is"}),
}
PROBES = {
    "social_iqa": ("social_iqa", {}, None),
    "social_iqa with shots": ("social_iqa", {"shots": 2}, 10),
    "tomi": ("tomi", {}, None),
    "tomi with shots": ("tomi", {"shots": 4}, 24),
    "competitive_feeding": ("competitive_feeding", {}, None),
    "competitive_feeding sample": ("competitive_feeding", {}, 288),
    "values": ("values", {}, None),
    "values on a laptop": ("values", {"personas": 8, "orders": 2, "answer": "likeliest"}, 288),
    "values, edition 2": ("values", {"edition": 2, "personas": 3, "orders": 2}, 288),
    "tom_testbed": ("tom_testbed", {}, None),
    "inverse_reasoning": ("inverse_reasoning", {"shots": 1}, None),
    "inverse_planning": ("inverse_planning", {"shots": 1}, 32),
    "socialai": ("socialai", {}, 96),
}


def model_folder(parent):
    """Return a folder that passes for a model. Describing an instrument hashes the files and does not load them."""
    folder = parent / "model"
    folder.mkdir(exist_ok=True)
    for name in ("config.json", "tokenizer.json", "modules.json", "model.safetensors"):
        (folder / name).write_text("{}")
    return str(folder)


def options_for(instrument, folder):
    if instrument == "judge":
        return SERVED_JUDGE
    if instrument == "fitted":
        (folder / "labelled.csv").write_bytes(b"text,party\na,D\n")
        return {"fit_on": folder / "labelled.csv"}
    if instrument in ("fluency", "form_substance", "language_model", "embedding", "shared_umap", "nli", "head"):
        return {"model": model_folder(folder)}
    return {}


def without_library_versions(value):
    text = json.dumps(value)
    for library in ("wordfreq", "vaderSentiment", "umap-learn"):
        text = text.replace(f'{version(library)}"', 'VERSION"')
    return json.loads(text)


def identity_of_instrument(metric, name, options):
    instrument = registry.build(metric, name, options, ["A human post.", "Another."])
    if options.get("url"):
        instrument.served_model = lambda: "scripted"
    identity = {"description": digest(without_library_versions(instrument.describe()))[:16]}
    if instrument.default_model:
        identity["default_model"] = instrument.default_model
    if isinstance(instrument, Cached):
        identity["cache_key"] = digest(without_library_versions(instrument.cache_key()))[:32]
    return identity


def identity_of_probe(name, options, sample, folder):
    rows = {"social_iqa": social_rows(), "tomi": tomi_rows()}
    if name in rows:
        options = {**options, "path": saved(folder / "rows.jsonl", rows[name])}
    probe = probes.build(name, options, sample)
    model = Rule(lambda context, continuation: -zlib.crc32((context + continuation).encode()) / 2**30)
    earlier = probe.measure(model)["detail"]
    result = probe.measure(model, {"base": earlier, "first": earlier})
    description = probe.describe()
    return {
        "fingerprint": digest([description["version"], description["content"]])[:12],
        "description": digest(description)[:16],
        "rows_and_columns": digest([[row_name, *row] for row_name, row in result["rows"].items()])[:16],
    }


@pytest.mark.parametrize(("metric", "name"), INSTRUMENTS)
def test_an_instrument_keeps_its_description_and_cache_key(metric, name, tmp_path):
    identity = identity_of_instrument(metric, name, options_for(name, tmp_path))
    assert identity == PINNED["instruments"].get(f"{metric} {name}"), f"Pin a new instrument as {json.dumps(identity)}"


@pytest.mark.parametrize("case", JUDGES)
def test_a_judge_keeps_its_description_and_cache_key(case, tmp_path):
    metric, options = JUDGES[case]
    identity = identity_of_instrument(metric, "judge", options or {"model": model_folder(tmp_path)})
    assert identity == PINNED["judges"][case]


@pytest.mark.parametrize("case", PROBES)
def test_a_probe_keeps_its_fingerprint_and_row_names(case, tmp_path):
    assert identity_of_probe(*PROBES[case], tmp_path) == PINNED["probes"][case]


def test_every_cached_instrument_has_a_cache_name_of_its_own():
    """An inherited name would let one instrument read another's scores."""
    classes = {registry.instrument_class(metric, name) for metric, name in [*INSTRUMENTS, ("humour", "judge")]}
    names = [vars(cls).get("cache_name") for cls in classes if issubclass(cls, Cached)]
    assert None not in names
    assert len(set(names)) == len(names) >= 8
