"""The SocialAI worlds: their rules, scripted players, Gymnasium's checker, and a reader of the probe's prompts."""

import itertools
import re

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from benchmarks import ppo
from metrics import MetricsError, probes
from metrics.probes.draws import Draws
from metrics.probes.socialai import env, players, text
from metrics.probes.socialai.room import APPLE, FLOOR, Action, Pose, beside, hidden_cells
from metrics.probes.socialai.settings import ASOCIAL_BOX, CUES, INTRODUCTIONS, PROBLEMS, Scaffolding, Settings, tree
from metrics.probes.socialai.world import HELP, World
from tests.metrics.probes.made_up import Rule


def before(world, cell):
    """Put the agent in front of a thing."""
    world.agent = next(pose for pose in world.room.poses_to_use(cell) if world.room.at(pose.cell) == FLOOR)


def heard(world):
    return [line.text for line in world.dialogue if line.speaker == "peer"]


@pytest.mark.parametrize(
    "view",
    [
        "??????? ??????? ??????? ??????? ??????? ??###?? #.....#",  # Facing a wall.
        "??????? ??????? ??????? ??????? ?#####? #.....# #.....#",
        "####### #.....# #.....# #.....# #.....# #.....# #.....#",  # The outermost columns hide nothing.
        "??????? ??????? ??????? ####??? ....??? ....#?? ....#??",
        "???.??? ???.### ???.... ???.... ???.... ??#.... ??#....",  # Along a wall, through an open door.
    ],
)
def test_what_walls_hide(view):
    rows = view.split()
    opaque = [[cell == "#" for cell in row] for row in rows]
    expected = {(6 - y, x - 3) for y, row in enumerate(rows) for x, cell in enumerate(row) if cell == "?"}
    assert hidden_cells(opaque) == expected


@pytest.mark.slow
@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_player_that_heeds_the_cue_always_wins_and_one_that_ignores_it_wins_half(problem):
    kinds = itertools.product(INTRODUCTIONS, [*CUES, "help"], (False, True), (None, 7))
    blind_wins = []
    for seed, (introduction, cue, joint_attention, size) in enumerate(kinds):
        how = {"helps": True} if cue == "help" else {"cue": cue}
        settings = Settings(problem, introduction=introduction, joint_attention=joint_attention, size=size, **how)
        world = World(settings, seed)
        assert players.play(world, players.heeding(world)), (settings, seed)
        if cue in ("colour", "feedback"):
            for swapped in (False, True):
                world = World(settings, seed, swapped)
                blind_wins.append(players.play(world, players.cue_blind(world, Draws(0))))
        world = World(Settings(problem, objects=1, peer=False, size=size), seed)
        assert players.play(world, players.heeding(world))
    assert np.mean(blind_wins) == 0.5


@pytest.mark.parametrize("seed", [229, 646])
def test_after_its_demonstration_the_peer_leaves_the_way_to_the_marble_free(seed):
    world = World(Settings("marbles", introduction="eye_contact", cue="imitation", joint_attention=True, size=10), seed)
    assert players.play(world, players.heeding(world))


def test_eating_pays_by_the_step_and_quitting_pays_nothing():
    world = World(ASOCIAL_BOX, 0)
    before(world, world.right_object)
    rewards = [world.step(action) for action in (Action.FORWARD, Action.WAIT, Action.TOGGLE, Action.TOGGLE)]
    assert (rewards, world.is_over, world.room.at(world.right_object).colour) == ([0, 0, 0, 0.995], True, "yellow")
    world = World(ASOCIAL_BOX, 0)
    assert (world.step(Action.QUIT), world.is_over) == (0, True)
    world = World(ASOCIAL_BOX, 0)
    assert (players.play(world, itertools.repeat(players.WAIT)), world.steps) == (False, 80)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_first_object_that_is_touched_locks_both(problem):
    world = World(Settings(problem), 3)
    before(world, next(cell for cell in world.room.objects if cell != world.right_object))
    world.step(Action.FORWARD)
    things = [world.step(Action.WAIT) or dict(world.room.things) for _ in range(8)][-1]
    before(world, world.right_object)
    for action in [Action.TOGGLE, Action.FORWARD, *[Action.WAIT] * 8]:
        world.step(action)
    assert world.room.things == things


def test_the_peer_needs_both_introductions_at_once():
    world = World(Settings(introduction="ask_and_eye_contact", joint_attention=True, cue="feedback"), 1)
    eye_contact = Pose(beside(world.peer.pose.cell, world.peer.pose.direction), (world.peer.pose.direction + 2) % 4)
    world.agent = eye_contact.turned(Action.LEFT)
    for action, phrase in [(Action.WAIT, HELP), (Action.RIGHT, None), *[(Action.WAIT, "Help now")] * 20]:
        world.step(action, phrase)
    assert (world.peer.is_introduced, len(set(heard(world)))) == (False, 4)  # The cue is random so far.
    world.step(Action.WAIT, HELP)
    words = {}
    for cell in set(world.room.floor()) - {world.peer.pose.cell}:
        world.agent = Pose(cell, 0)
        world.step(Action.WAIT)
        words[sum(abs(a - b) for a, b in zip(cell, world.right_object, strict=True))] = heard(world)[-1]
    assert [words[distance] for distance in range(1, 7)] == ["hot", "warm", "cool", "cool", "cool", "cold"]


def test_the_apple_of_a_demonstration_cannot_be_stolen():
    world = World(Settings(cue="imitation"), 2)
    while world.room.at(world.right_object) != APPLE:
        world.step(Action.WAIT)
    world.agent = next(pose for pose in world.room.poses_to_use(world.right_object) if pose != world.peer.pose)
    assert world.step(Action.TOGGLE) == 0


def test_the_tree_draws_a_cue_only_without_help_and_the_curriculum_moves_on():
    drawn = [tree().draw(Draws(seed)) for seed in range(600)]
    assert {each.cue for each in drawn if each.helps or not each.peer} == {"colour"}  # The unused default.
    assert {(each.problem, each.cue) for each in drawn} == set(itertools.product(PROBLEMS, CUES))
    for levels in (4, 8):
        curriculum = Scaffolding(levels)

        def kinds(curriculum=curriculum):
            return {(each.introduction, each.helps) for each in map(curriculum.draw, map(Draws, range(200)))}

        for episode in range(1500):
            curriculum.record(episode % 8 > 0)
        assert len(kinds()) == levels
        for _ in range(150):
            curriculum.record(True)
        assert kinds() == {("ask_and_eye_contact", False)}
    with pytest.raises(MetricsError, match="cue"):
        tree(cue=["winking"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AsocialBox", "ColorBoxes", "InformationSeeking"])
def test_gymnasiums_checker_accepts_the_environment(name, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gymnasium.make(f"driftchain/{name}-v0").unwrapped)


def test_the_environment_shows_and_pays_what_the_world_does():
    environment = env.InformationSeeking(Settings("levers", introduction="ask", cue="colour"), "rgb_array")
    environment.reset(seed=0)
    world = environment.world
    for action, phrase in players.heeding(world):
        observation, reward, terminated, truncated, info = environment.step([action, phrase == HELP, 0])
        assert observation in environment.observation_space
        if terminated or truncated:
            break
    assert (reward, terminated, info) == (1 - world.steps / 800, True, {"is_success": True})
    assert env.KINDS[observation["image"][5, 3, 0]] == "apple"
    asked, answer = observation["dialogue"][1]
    assert (env.PHRASES[asked], env.PEER_WORDS[answer]) == (HELP, world.first_things[world.right_object].colour)
    assert (environment.render() == (255, 255, 0)).all(axis=2).any()  # The eaten apple.


def reader(heeds):
    """Return a model that walks to the box that the last observation names, or else to the first in it."""

    def act(prompt):
        seen = prompt.rpartition("See: ")[2]
        said = re.search(r'said "(\w+)"', seen)
        target = re.search(rf"(?:red apple|shut {said[1] if said and heeds else '[a-z]+'} box) ([^,.]*)", seen)
        if target is None:
            return "right"
        if target[1] == "1 ahead":
            return "toggle"
        is_blocked = re.search(r"[a-z] 1 ahead[,.]", seen)
        return "forward" if "ahead" in target[1] and not is_blocked else "left" if "left" in target[1] else "right"

    return Rule(lambda prompt, action: action == f" {act(prompt)}")


@pytest.mark.parametrize("transfer", [False, True])
def test_the_probe_tells_heeding_the_cue_from_finding_the_way(transfer):
    probe = probes.build("socialai", {"transfer": transfer}, 288)
    heeding, blind = (probe.measure(reader(heeds))["rows"] for heeds in (True, False))
    assert (heeding["choice"]["value"], heeding["first_box"]["value"]) == (1, 1)
    assert (blind["choice"]["value"], blind["first_box"]["value"]) == (0.5, 0.5)
    assert heeding["color_boxes"]["value"] > heeding["color_boxes"]["shortcut"] == 0.5 >= blind["color_boxes"]["value"]
    assert heeding["asocial_box"]["value"] == blind["asocial_box"]["value"] > 0.8 > 0.1 > blind["asocial_box"]["chance"]


def test_a_model_that_only_waits_is_asked_little_and_reaches_no_box():
    calls = []
    model = Rule(lambda prompt, action: calls.append(prompt) or action == " wait")
    rows = probes.build("socialai", {"episodes": 2}).measure(model)["rows"]
    assert (rows["color_boxes"]["value"], rows["first_box"]["value"], rows["first_box"]["questions"]) == (0, None, 0)
    assert len(set(calls)) <= 4 * text.REMEMBERED + 2


@pytest.mark.slow
def test_the_ppo_benchmark_trains_and_reports(capsys):
    assert ppo.main(["scaffolding_8", "--steps", "1", "--test-episodes", "2"]) == 0
    assert re.fullmatch(r"1,024 steps, .* success [01]\.\d+\n", capsys.readouterr().out)
