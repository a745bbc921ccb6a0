"""Reads stored chains, and turns them into tables, statistics, figures and a report. Nothing here imports torch.

    definitions.py  what each metric measures, which direction is good, and its range
    settings.py     what one run records about its settings, corpus and instruments
    tables.py       the runs as plain pandas tables: `load`, `posts`, `scores` and others
    folders.py      the runs of a study that lies in several folders
    conditions.py   which chains repeat one experiment, and so may be averaged
    study.py        all the scores in one folder, their means, and each chain's shift from generation 0
    findings.py     what a study found, in a few sentences
    sentences.py    one result in words
    paper.py        the paper's settings and results, to compare ours with
    collapse/       what took over in a chain's posts: phrases, vocabulary and topics
    statistics/     regressions, paired differences and attractors
    plotting/       colours, labels and panels, and the quick plot that ends a run
    report/         the HTML report

docs/analysis.md, docs/collapse.md and docs/values.md describe the functions that are exported here.
"""

from analysis.collapse import phrases, topics, trace, vocabulary
from analysis.findings import summarize
from analysis.plotting.chains import plot
from analysis.report import analyze
from analysis.statistics.arms import compare
from analysis.statistics.attractors import attractor
from analysis.statistics.ratios import ratio_effects, ratio_trends, tolerated_ratios
from analysis.statistics.regression import regress
from analysis.study import shifts
from analysis.tables import lineages, load, posts, probes, reference, scores, training_set
from driftchain.common.factor_analysis import cfa

__all__ = [
    "analyze",
    "attractor",
    "cfa",
    "compare",
    "lineages",
    "load",
    "phrases",
    "plot",
    "posts",
    "probes",
    "ratio_effects",
    "ratio_trends",
    "reference",
    "regress",
    "scores",
    "shifts",
    "summarize",
    "tolerated_ratios",
    "topics",
    "trace",
    "training_set",
    "vocabulary",
]
