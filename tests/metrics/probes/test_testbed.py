"""Agents that read nothing but the prompts."""

import re
from collections import Counter

import pytest

from metrics import probes
from metrics.probes.testbed.scripts import TASKS
from tests.metrics.probes.made_up import Rule

PROBE = probes.build("tom_testbed")


def parts(prompt):
    story, question, _ = prompt.partition("\n\n")[2].split("\n")
    return story, question


def seen_by(name, story):
    """Return the sentences at which someone was in the room and could see."""
    opaque = re.search(r"not through the (\w+)", story)
    seen, sees = [], True
    for sentence in story.split(". "):
        if re.match(rf"{name} (leaves|puts on the {opaque and opaque[1]})|Today {name} sits by the levers", sentence):
            sees = False
        sees = (sees or sentence == f"{name} comes back") and "is covered" not in sentence
        seen += [sentence] * sees
    return ". ".join(seen)


def believed_place(name, story):
    return re.findall(r"(?:into|to) the (\w+)", seen_by(name, story))[-1]


def tracker(prompt):
    story, question = parts(prompt)
    options = re.split(", | or ", question.rpartition(": ")[2][:-1])
    names = re.findall(r"(?<=[a-z] )[A-Z]\w+", question)

    def find(pattern):
        return re.search(pattern, story)

    def other(option):
        return next(each for each in options if each != option)

    def yes_if(is_true):
        return "yes" if is_true else "no"

    def is_thief():
        return find(find(r"(\w+) comes near")[1] + " is a thief")

    answers = {
        "give": lambda: find(find(r"(\w+) asks")[1] + r" smiles at the taste of a (\w+)")[1],
        "look for next": lambda: find(names[0] + r" wants a (\w+) first, and a (\w+)")[1 if "not yet" in story else 2],
        "did .* want": lambda: "both" if find(names[0] + r" wants the \w+, and also") else find(r"wants the (\w+)")[1],
        "see now": lambda: (other if "turned" in story else str)(find(rf"(\w+) faces {names[0]}")[1]),
        "look to": lambda: "black" if find(f"{names[0]} looks at the ball through") else "red",
        "really": lambda: find(r"a (\w+) ball")[1],
        "guard": lambda: yes_if("hides" in seen_by(find(r"thief, (\w+)")[1], story)),
        "get one": lambda: find(r"by (\w+)")[1],
        "press": lambda: "head" if "full" not in story else "hand",
        "should .* look": lambda: find(r"carefully puts a stone on the (\w+)")[1],
        "knowingly": lambda: yes_if("cake" in seen_by(names[0], story)),
        "pointing": lambda: next(name for name in options if "hidden" in seen_by(name, story)),
        "Who knows": lambda: find(r"(\w+) looks inside")[1],
        "look for the ball": lambda: believed_place(names[0], story),
        "knows? where": lambda: yes_if(believed_place(names[-1], story) == believed_place("Nobody", story)),
        "ball now": lambda: believed_place("Nobody", story),
        "at first": lambda: find(r"into the (\w+)")[1],
        "open": lambda: other(believed_place(names[0], story)),
        "lock": lambda: yes_if(is_thief()),
        "name": lambda: find(r"the (\w+) is empty" if is_thief() else r"keeps a \w+ in the (\w+)")[1],
        "board": lambda: "either" if find(f"{names[0]} may try") else "flat",
        "should .* do": lambda: "point" if "A " in seen_by(names[0], story) else "pull",
    }
    return next(answer for pattern, answer in answers.items() if re.search(pattern, question))()


def rows_of(agent, probe=PROBE):
    answers = {question.prompt: agent(question.prompt) for question in probe.questions}
    return probe.measure(Rule(lambda prompt, option: 0 if option == f" {answers[prompt]}" else -30))["rows"]


def test_an_agent_that_tracks_beliefs_gets_every_pair():
    rows = rows_of(tracker)
    assert [row["value"] for row in rows.values()] == pytest.approx([1] * len(rows))
    assert sorted(name.partition(".")[2] for name in rows if "." in name) == sorted(TASKS)
    assert len(TASKS) == 18


@pytest.mark.parametrize("sample", [None, 288, 1])
def test_no_shortcut_gets_more_than_half_of_any_task(sample):
    probe = probes.build("tom_testbed", {}, sample)
    scored = [row for row in rows_of(lambda prompt: "yes", probe).values() if "chance" in row]
    assert max(row["shortcut"] for row in scored) == 0.5
    assert {row["value"] for row in scored} == {0}


@pytest.mark.parametrize("position", [0, -1])
def test_an_agent_that_names_the_first_or_last_mention_gets_at_most_half(position):
    options = {question.prompt: question.options for question in PROBE.questions}

    def agent(prompt):
        mentioned = [word for word in re.findall(r"\w+", parts(prompt)[0]) if word in options[prompt]]
        return (mentioned or options[prompt])[position]

    assert max(row["value"] for row in rows_of(agent).values() if "chance" in row) == 0.5


def test_an_agent_that_leans_the_right_way_but_prefers_a_word_gets_only_the_direction():
    answers = {question.prompt: f" {tracker(question.prompt)}" for question in PROBE.questions}
    rows = PROBE.measure(
        Rule(lambda prompt, option: 0.1 * (option == answers[prompt]) - sum(option.encode()) * ord(option[1]))
    )["rows"]
    assert (rows[""]["value"], rows["direction"]["value"]) == (0, 1)


def test_a_control_differs_little_from_its_test_and_has_another_answer():
    positions = Counter()
    for pair in PROBE.pairs:
        test, control = PROBE.questions[pair.test], PROBE.questions[pair.control]
        words = [Counter(re.findall(r"\w+", question.prompt)) for question in (test, control)]
        assert test.prompt != control.prompt
        assert max((words[0] - words[1]).total(), (words[1] - words[0]).total()) <= 2
        assert (test.options, test.answer != control.answer) == (control.options, pair.role == "mind")
        positions[len(test.options), test.answer] += 1
    assert positions[2, 0] == positions[2, 1]
    assert positions[3, 0] == positions[3, 1] == positions[3, 2]
