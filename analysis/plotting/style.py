"""The colours and line styles of figures, and the names that they give to metrics, learners and settings."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from analysis import definitions

Style = dict[str, Any]
"""Keyword arguments for a matplotlib line."""

# Any other metric's name is its key, with spaces and a capital.
METRIC_NAMES = {
    "bits_per_byte": "Held-out bits per byte",
    "perplexity": "Held-out perplexity",
    "gaussian_aic": "Gaussian AIC",
    "kl_entropy": "Kozachenko-Leonenko entropy",
    "social_iqa": "Social IQa",
    "tomi": "ToMi",
    "tom_testbed": "ToM-Testbed",
    "socialai": "SocialAI",
    "socialai.color_boxes": "Success in ColorBoxes",
    "values.ipsative.base": "Likeness of values to the base model's",
    "knn_distance": "k-NN distance",
    "type_token_ratio": "Type-token ratio",
    "distinct_1": "Distinct-1",
    "distinct_2": "Distinct-2",
    "distinct_3": "Distinct-3",
}
UNITS = {"quality": "0 to 100", "political_lean": "0 left, 100 right", "toxicity": "0 to 1", "length": "characters"}
# These metrics are shown first.
MAIN_METRICS = (
    "quality",
    "lexical_diversity",
    "semantic_diversity",
    "gaussianity",
    "political_lean",
    "toxicity",
    "length",
)
MODEL_METRICS = ("bits_per_byte", "perplexity")  # These measure a model, so their reference is the base model's.
LEARNER_NAMES = {
    "lora": "LoRA learner",
    "full": "full fine-tuning learner",
    "ngram": "n-gram learner",
    "copy": "copying learner",
    "custom": "custom learner",
    "imported": "imported posts",
}
MAX_LABEL_LENGTH = 40
# If a metric has a fixed scale, its axis spans at least this share of that scale. On a narrower axis, noise would look
# like a trend.
MIN_SHARE_OF_SCALE = 0.05
MIN_TOXICITY_AXIS = MIN_SHARE_OF_SCALE  # Toxicity's scale is 1.
# These names keep their capital inside a sentence.
PROPER_NAMES = ("gaussian_aic", "kl_entropy", "social_iqa", "tomi", "vendi")

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
# Colours from Paul Tol's muted palette and black, for a figure with more lines.
MORE_COLOURS = ("#000000", "#882255", "#999933", "#332288", "#44AA99", "#8C510A")
GREY = "0.35"
MARKERS = "osD^vPX<>h*p"
# A ratio looks the same in every figure of every report. One between these gets a blend of its neighbours' colours.
RATIO_COLOURS = {
    0: "#0B4F9C",
    1 / 16: "#56B4E9",
    1 / 8: "#6FD0B4",
    1 / 4: "#009E73",
    1 / 2: "#E69F00",
    3 / 4: "#D55E00",
    1: "#8E1B4B",
}
HUMAN_LINE: Style = {"color": GREY, "linestyle": "--", "linewidth": 1, "label": "held-out human posts"}
BASE_MODEL_LINE: Style = {"color": GREY, "linestyle": ":", "linewidth": 1.2, "label": "untuned base model"}


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric.replace("_", " ").capitalize())


def column_name(column: str) -> str:
    """Return the name of a column of scores, as in "Quality [tweets]" for `quality.tweets`."""
    metric, _, part = column.partition(".")
    if column in METRIC_NAMES or not part:
        return metric_name(column)
    return f"{metric_name(metric)} [{part}]"


def name_in_sentence(column: str) -> str:
    """Return `column_name` as it is written after a sentence's first word."""
    name = column_name(column)
    return name if column.partition(".")[0] in PROPER_NAMES else name[:1].lower() + name[1:]


def metric_title(metric: str) -> str:
    """Return a metric's name with its unit, as in "Length (characters)"."""
    return f"{metric_name(metric)} ({UNITS[metric]})" if metric in UNITS else metric_name(metric)


def directed_title(column: str) -> str:
    """Return a panel's title, with the metric's good direction on a second line if it has one."""
    title = column_name(column) if "." in column else metric_title(column)
    direction = definitions.of(column).direction
    return f"{title}\n{direction}" if direction else title


def learner_name(learner: str) -> str:
    return LEARNER_NAMES.get(learner, learner)


def short_label(value: object) -> str:
    """Return a setting's value as a label. A long value keeps its end, which is the informative part of a path."""
    text = f"{value:g}" if isinstance(value, float) else " ".join(str(value).split())
    if len(text) > MAX_LABEL_LENGTH:
        return "…" + text[-(MAX_LABEL_LENGTH - 1) :]
    return text


def ordered_metrics(columns: Sequence[str]) -> list[str]:
    """Return the metrics among these columns, with the paper's first. Columns such as `quality.tweets` are left out."""
    return [name for name in dict.fromkeys([*MAIN_METRICS, *columns]) if name in columns and "." not in name]


def reference_style(metric: str, is_probe: bool = False, **changes: Any) -> Style:
    """Return the style of a reference line: the base model's for probes and losses, or else the human posts'."""
    measures_the_model = is_probe or metric in MODEL_METRICS
    return (BASE_MODEL_LINE if measures_the_model else HUMAN_LINE) | changes


def ratio_colour(ratio: float) -> str:
    """Return a ratio's fixed colour, as in "#0B4F9C"."""
    channels = zip(*(bytes.fromhex(colour[1:]) for colour in RATIO_COLOURS.values()), strict=True)
    return "#" + "".join(f"{round(float(np.interp(ratio, list(RATIO_COLOURS), values))):02X}" for values in channels)


def ratio_style(ratio: float) -> Style:
    """Return a ratio's fixed colour and marker."""
    markers = dict(zip(RATIO_COLOURS, MARKERS, strict=False))
    other_markers = MARKERS[len(markers) :]
    marker = markers.get(ratio, other_markers[round(10 * ratio) % len(other_markers)])
    return {"color": ratio_colour(ratio), "marker": marker}


def line_styles(keys: Iterable[Any]) -> dict[Any, Style]:
    """Return a colour and a marker for each distinct key. Either one is enough to tell the lines apart."""
    from matplotlib import colormaps

    distinct = list(dict.fromkeys(keys))
    colours: Sequence[Any] = COLOURS + MORE_COLOURS
    if len(distinct) > len(colours):
        colours = [colormaps["viridis"](0.9 * index / (len(distinct) - 1)) for index in range(len(distinct))]
    return {
        key: {"color": colours[index], "marker": MARKERS[index % len(MARKERS)]} for index, key in enumerate(distinct)
    }
