"""Probes: tests of a model itself rather than of its posts. See docs/probes.md.

To add a built-in probe, subclass `Probe` or `MultipleChoice`, and add it to `PROBES` here and to `OPTIONS` in
options.py. If it has options, also give it a field in the config's `probe` section.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from metrics.probes.base import Probe
from metrics.probes.options import OPTIONS
from metrics.registry import require_known

# Probe -> class, as a path below this package. The classes are strings so that checking a name imports nothing heavy.
PROBES = {
    "social_iqa": "social_iqa.SocialIqa",
    "tomi": "tomi.Tomi",
    "competitive_feeding": "feeding.CompetitiveFeeding",
    "values": "values.Values",
    "tom_testbed": "testbed.TomTestbed",
    "inverse_reasoning": "inverse.reasoning.InverseReasoning",
    "inverse_planning": "inverse.planning.InversePlanning",
    "socialai": "socialai.probe.SocialAi",
    "lm_eval": "harness.Harness",
}


def build(name: str, options: Mapping[str, Any] = {}, sample: int | None = None) -> Probe:
    """Return the probe with this name, with its data already read.

    `sample` limits the number of questions of a multiple-choice probe. Every model gets the same questions.
    """
    if options.get("_target_"):
        from metrics.probes.custom import CustomProbe

        return CustomProbe(options)
    require_known("probe", name, PROBES)
    module, _, class_name = PROBES[name].rpartition(".")
    cls = getattr(import_module(f"metrics.probes.{module}"), class_name)
    return cls(OPTIONS[name].model_validate(options), sample)
