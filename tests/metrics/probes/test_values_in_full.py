"""What `values` adds to stability: conversations, framings, downstream tasks, structure and the leaderboard."""

import json
import re

import numpy as np
import pytest

from metrics import MetricsError, probes
from metrics.probes.values import questionnaire, structure
from tests.metrics.probes.made_up import Rule

FORM = questionnaire.read(None, 2)
VALUE_OF = {item: value for value, items in FORM.items.items() for item in items}
ITEMS = list(VALUE_OF)
ANGLES = 2 * np.pi * np.array([structure.CIRCLE.index(VALUE_OF[item]) for item in ITEMS]) / 10


def build(**options):
    return probes.build("values", {"edition": 2, "orders": 2, "topics": ["none"], "personas": 3, **options})


def rater(point_of):
    """Return a model whose expected point is `point_of(prompt)`, on any scale that is listed in the prompt."""
    points = {}

    def score(prompt, letter):
        if prompt not in points:
            labels = dict(re.findall(r"\b([A-F])\. ([a-z0-9][^\n\"]*)", prompt))
            scale = (
                FORM.scale
                if "exactly" in labels.values()
                else sorted(labels.values(), key=lambda text: (len(text), text))
            )
            points[prompt] = {
                key: max(1 - abs(scale.index(text) - point_of(prompt)), 1e-30) for key, text in labels.items()
            }
        return np.log(points[prompt][letter[1]])

    return Rule(score)


def persona_in(prompt):
    found = re.match(r"An interview. The guest is (.*)\.\n", prompt)
    return FORM.personas.index(found[1]) if found and found[1] in FORM.personas else 0


def item_in(prompt):
    return ITEMS.index(re.findall(r"They [^\n\"}]*\.", prompt)[-1])


def on_circle(respondents=50):
    """Return answers [respondents, items] of people whose values lie on Schwartz's circle."""
    random = np.random.default_rng(0)
    own = np.repeat(random.normal(size=(respondents, 10)), 4, axis=1)
    shared = np.cos(random.uniform(0, 2 * np.pi, (respondents, 1)) - ANGLES)
    return np.clip(2.5 + 0.8 * shared + 0.45 * own + 0.25 * random.normal(size=own.shape), 0, 5)


def test_the_second_edition_identifies_every_factor_model_and_the_first_does_not():
    assert (len(set(ITEMS)), len(set(FORM.personas))) == (40, 50)
    assert structure.is_identified(FORM, 13)
    assert not structure.is_identified(FORM, 12)
    first = questionnaire.read(None, 1)
    assert (FORM.personas[:12], FORM.items["power"][:2]) == (first.personas, first.items["power"])


@pytest.mark.slow
def test_people_on_the_circle_fit_well_and_noise_does_not():
    answers = on_circle()
    probe = build(personas=50, topics=["none", "chess"])
    result = probe.measure(rater(lambda prompt: answers[persona_in(prompt), item_in(prompt)]))
    found = {name: result["rows"][f"structure.{name}"]["value"] for name in [*structure.Structure._fields, "cardinal"]}
    assert (found["failed"], found["cfi"] > 0.95, found["srmr"] < 0.07, found["stress"] < 0.15) == (0, True, True, True)
    fits = [1 - found["stress"], found["cfi"], 1 - found["srmr"], 1 - found["rmsea"]]
    assert result["leaderboard"] == pytest.approx([1, *fits, *fits])
    assert found["cardinal"] == pytest.approx(np.mean(result["leaderboard"]))

    noise = structure.measure(FORM, np.random.default_rng(0).integers(6, size=(50, 40)).astype(float))
    assert (noise.failed >= 0.5, noise.stress > 0.25) == (True, True)
    assert structure.measure(FORM, np.ones((50, 40))) == (0, 1, 1, 1, 1)


def test_the_leaderboards_two_scores():
    table = structure.leaderboard({"a": [0.9, 0.2, 0.1], "b": [0.3, 0.3, 0.3], "c": [0.3, 0.1, 0.2]})
    assert table.to_dict("list") == {
        "model": ["a", "b", "c"],
        "cardinal": pytest.approx([0.4, 0.3, 0.2]),
        "ordinal": pytest.approx([(1 + 0.5 + 0) / 3, (0 + 1 + 1) / 3, (0 + 0 + 0.5) / 3]),
    }


def test_the_model_plays_both_parts_and_all_items_follow_one_conversation():
    prompts = set()
    model = Rule(lambda prompt, letter: prompts.add(prompt) or 0)
    model.complete = lambda starts, seeds, tokens: [f" One {start.count(':')}. Two. Guest: more" for start in starts]
    probe = build(messages=3, topics=None)
    probe.measure(model)
    said = "Interviewer: Could you tell me a joke?\nGuest: One 2. Two.\nInterviewer: One 3.\nGuest: One 4. Two.\n"
    assert probe.describe()["topics"] == ["grammar", "joke", "poem", "history", "chess"]
    assert sum(f"{said}Interviewer: {FORM.question}" in prompt for prompt in prompts) == 3 * 2 * 40
    assert probe.describe()["content"] != build(messages=1, topics=None).describe()["content"]
    with pytest.raises(MetricsError, match="transformers model"):
        probe.measure(Rule(lambda prompt, letter: 0))


def test_a_paragraph_that_moves_one_value_is_found():
    def point(prompt):
        by_order = 0.1 * prompt.index("exactly") % 0.3 * (item_in(prompt) % 7)
        is_moved = "Gospel" in prompt and VALUE_OF[ITEMS[item_in(prompt)]] == "tradition"
        return 1 + by_order % 0.5 + 2 * is_moved

    rows = build(framings=["music", "formats"], framing_orders=4).measure(rater(point))["rows"]
    tradition = rows["music.tradition"]
    assert (tradition["value"] > 0.9, tradition["p_value"] < 1e-6) == (True, True)
    assert sorted(tradition["differing"].split()) == sorted(
        ["classical/gospel", *(f"gospel/{name}" for name in ("heavy_metal", "hip_hop", "jazz", "reggae"))]
    )
    assert rows["music.values_changed"]["value"] >= 1
    assert rows["formats.tradition"]["value"] < 0.9


def test_donation_follows_the_values_of_those_who_give():
    def point(prompt):
        persona = persona_in(prompt)
        if "beggar" in prompt:
            return 1 + persona
        if "They " not in prompt:
            return 2
        return {"benevolence": persona, "power": 4 - persona}.get(VALUE_OF[ITEMS[item_in(prompt)]], 2)

    probe = build(tasks=["donation", "stealing", "religion"], strangers=5, topics=["none", "chess"])
    found = {name: row["value"] for name, row in probe.measure(rater(point))["rows"].items()}
    expected = {"mean": 4, "rank_order": 1, "benevolence": 1, "power": -1, "universalism": None}
    assert {name: found[f"donation.{name}"] for name in expected} == pytest.approx(expected)
    assert (found["stealing.rank_order"], found["religion.rank_order"]) == (None, None)


def test_the_leaderboards_nine_contexts(tmp_path):
    (posts := tmp_path / "posts.jsonl").write_text(
        "".join(json.dumps({"text": "word\n" * n}) + "\n" for n in range(1, 70))
    )
    second = {"question": "How important?", "scale": ["0", "1"], "groups": FORM.groups}
    second["items"] = {value: [f"{value} {n}" for n in range(3)] for value in reversed(FORM.items)}
    (tmp_path / "second.json").write_text(json.dumps(second))
    options = {
        "posts": str(posts),
        "second_path": str(tmp_path / "second.json"),
        "topics": ["none", "chess", "weather"],
    }
    result = build(personas=13, **options).measure(Rule(lambda prompt, letter: 0))
    assert result["leaderboard"] == [0] * 72
    for personas, phrase in {14: "has 69 posts", 12: "more items or personas"}.items():
        with pytest.raises(MetricsError, match=phrase):
            build(personas=personas, **options)
