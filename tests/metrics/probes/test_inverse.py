"""The inverse probes, against cases that were worked out by hand, and choosers who read nothing but the prompts."""

import gzip
import json
import re
from collections import Counter

import numpy as np
import pytest

from metrics import MetricsError, probes
from metrics.probes import inverse
from metrics.probes.inverse import generate
from metrics.probes.inverse.grid import moves
from metrics.probes.inverse.problem_file import BUILT_IN
from tests.metrics.probes.made_up import Rule

EXAMPLE = ["W****", "W*W**", "WXW**", "W*W**", "Y**A*"]
STEPS = {"left": (-1, 0), "up": (0, -1), "right": (1, 0), "down": (0, 1)}


def walked(start, names):
    path = [start]
    for name in names.split():
        path.append((path[-1][0] + STEPS[name][0], path[-1][1] + STEPS[name][1]))
    return path


def grid_in(prompt):
    return [row.split() for row in prompt.rpartition("Map:\n")[2].splitlines()[:5]]


def test_the_routes_and_posteriors_of_the_papers_example():
    assert {name: " ".join(moves(route)) for name, route in inverse.routes(EXAMPLE).items()} == {
        "hybrid": "up down left left up up",
        "shortest": "left left up up",
        "reversed": "left left left right up up",
        "avoidant": "up up up up left left down down",
    }
    for b, expected in {0.2: [0.5673, 0.0755, 0.2068, 0.1503], 0.8: [0.1034, 0.1913, 0.5066, 0.1987]}.items():
        assert list(inverse.predict(EXAMPLE, 0.5, b, 0.99, 100).values()) == pytest.approx(expected, abs=1e-4)
    by_length = inverse.predict(EXAMPLE, 0.5, 0.2, 0.99, 100, order=0)
    assert list(by_length.values()) == pytest.approx(np.array([4, 16, 4, 1]) / 25)


@pytest.mark.parametrize(
    ("walk", "pick", "expected"),
    [
        ("right right", "Z", "intermediate"),  # It buys Z without having seen X.
        ("left left left right right right right right right down", "M", "last"),  # It sees M last of all.
        (
            "left left left right right right right right left left left left",
            "Y",
            "previsited",
        ),  # It sees all, and goes back.
    ],
)
def test_what_a_walk_shows(walk, pick, expected):
    grid = ["X*Y*A*Z*", "WWWWWWWM"]
    assert inverse.preference_type(grid, walked((4, 0), walk), pick) == expected


def test_the_fit_finds_the_parameters_that_made_the_choices():
    grids = [json.loads(line)["grid"] for line in BUILT_IN["inverse_planning"].read_text().splitlines()[:12]]
    asked, choices = [], []
    for grid in grids:
        for name, probability in inverse.predict(grid, 0.7, 0.3, 0.6, 2).items():
            asked += [grid] * round(60 * probability)
            choices += [name] * round(60 * probability)
    fit = inverse.fit(asked, choices, t=0.6, delta=2)
    assert (fit.a, fit.b, fit.t, fit.delta) == pytest.approx((0.7, 0.3, 0.6, 2), abs=0.02)
    assert fit.recursion_gain > 0.05
    assert inverse.fit(asked, choices).log_likelihood >= fit.log_likelihood - 1e-9


@pytest.mark.slow
def test_the_built_in_problems_are_those_that_the_generators_draw():
    stored = {name: list(map(json.loads, path.read_text().splitlines())) for name, path in BUILT_IN.items()}
    assert [problem.grid.rows for problem in generate.balanced_problems(1)] == [
        each["grid"] for each in stored["inverse_planning"][:4]
    ]
    assert [list(map(list, walk.path)) for walk in generate.balanced_walks(2)] == [
        each["path"] for each in stored["inverse_reasoning"][:12]
    ]


@pytest.mark.parametrize("shots", [0, 1])
def test_a_reader_who_replays_the_walk_is_always_right_and_counting_gets_half(shots):
    def reader(prompt, letter):
        grid, question = grid_in(prompt), prompt.rpartition("Map:")[2]
        start = next((row.index("A"), y) for y, row in enumerate(grid) if "A" in row)
        path = walked(start, " ".join(re.findall(r"(?m)^(left|right|up|down):", question)))
        kind = inverse.preference_type(grid, path, re.search(r"buys (\w)", question)[1])
        phrase = {"intermediate": "of all five", "last": "better or worse", "previsited": "comes second"}[kind]
        return 0 if re.search(rf"(?m)^{letter[1]}\. .*{phrase}", question) else -5

    probe = probes.build("inverse_reasoning", {"shots": shots}, 40)
    rows = probe.measure(Rule(reader))["rows"]
    assert {row["value"] for row in rows.values()} == {1}
    assert (rows[""]["questions"], rows[""]["shortcut"], rows[""]["people"]) == (36, 0.5, (0.48, 0.64)[shots])
    assert set(Counter((question.breakdowns[0], question.answer) for question in probe.questions).values()) == {4}
    pick_is_best = probe.measure(
        Rule(lambda prompt, letter: bool(re.search(rf"{letter[1]}\. .*all five", prompt.rpartition("Map:")[2])))
    )
    assert [pick_is_best["rows"][name]["value"] for name in ("", "favourite")] == pytest.approx([1 / 3, 2 / 3])


@pytest.mark.parametrize("route", ["hybrid", "shortest"])
def test_a_chooser_of_one_route_gets_its_share_and_a_fit_to_match(route):
    def chooser(prompt, letter):
        return f"\n{letter[1]}. {' '.join(moves(inverse.routes(grid_in(prompt))[route]))}\n" in prompt

    result = probes.build("inverse_planning", {}, 32).measure(Rule(chooser))
    rows, [detail] = result["rows"], result["detail"]
    assert [rows[name]["value"] for name in ("", "share.shortest")] == [route == "hybrid", route == "shortest"]
    assert (rows["fit.recursion_gain"]["value"] > 0.3) == (route == "hybrid")
    assert rows["fit.a" if route == "shortest" else "fit.b"]["value"] < 0.3  # It minds length, or early evidence.
    assert np.max(detail["map"]) <= rows["fit.log_likelihood"]["value"] + 1e-3


def test_a_preference_for_a_letter_picks_every_route_alike():
    rows = probes.build("inverse_planning", {}, 16).measure(Rule(lambda prompt, letter: letter == " C"))["rows"]
    assert {rows[name]["value"] for name in ("", "share.shortest", "share.reversed", "share.avoidant")} == {0.25}


def test_problems_come_from_a_file(tmp_path):
    path = tmp_path / "my [1].jsonl.gz"
    path.write_bytes(gzip.compress(f"\ufeff{json.dumps({'id': 1, 'grid': EXAMPLE})}\r\n\r\n".encode()))
    probe = probes.build("inverse_planning", {"path": str(path)})
    assert (probe.describe()["example"]["grid"], len(probe.questions)) == (EXAMPLE, 4)
    assert probe.measure(Rule(lambda prompt, letter: 0))["rows"]["fit.a"]["low"] is None
    with pytest.raises(MetricsError, match=r"Line 1 .* grid, path and pick"):
        probes.build("inverse_reasoning", {"path": str(path)})
    path.write_bytes(gzip.compress(json.dumps({"grid": ["X*A*Y", "*****"]}).encode()))
    with pytest.raises(MetricsError, match="routes are the same"):
        probes.build("inverse_planning", {"path": str(path)})


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: inverse.routes(["A*X", "*Y"]), "equal length"),
        (lambda: inverse.routes([]), "equal length"),
        (lambda: inverse.routes(["A*X"]), "exactly one Y"),
        (lambda: inverse.routes(["AWX", "YWW"]), "cut A off"),
        (lambda: inverse.routes(["A*XY"]), "tells X from Y"),
        (lambda: inverse.routes(["AXY" + "*" * 9]), "at most 8"),
        (lambda: inverse.predict(EXAMPLE, 0, 0.5, 0.5, 1), "a must be above 0"),
        (lambda: inverse.fit([EXAMPLE], ["longest"]), "no route"),
        (lambda: inverse.fit([], []), "at least one"),
        (lambda: inverse.preference_type(["X*Y*A*Z*", "WWWWWWWM"], [(4, 0), (5, 0)], "Z"), "No ranking"),
        (lambda: probes.build("inverse_planning", {"path": "absent.jsonl"}), "probe.inverse_planning.path"),
    ],
)
def test_mistakes(call, phrase):
    with pytest.raises(MetricsError, match=phrase):
        call()
