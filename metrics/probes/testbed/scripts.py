"""The stories of the ToM-Testbed. A script plays its test or its control on a `Scene`, and returns its questions.

No script states an answer. Each is read from the minds that the scene has tracked, so that a shortcut can be tried by
putting other minds in their place. All text here is part of the probe's fingerprint.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from metrics.probes.scene import Beliefs, Scene

Mind = Callable[..., Beliefs]
"""Gives an agent's mind, like `Scene.mind`."""

YES_OR_NO = ("yes", "no")


class Cast(NamedTuple):
    """The names and things of one variant. `s` is the subject."""

    s: str
    a: str
    b: str
    food: str
    other_food: str
    place: str
    other_place: str
    flip: bool  # Whether two events that could come in either order are swapped.

    def in_either_order(self, *events: Callable[[], object]) -> None:
        for event in reversed(events) if self.flip else events:
            event()


class Ask(NamedTuple):
    """A question. That on a `fact` has one answer in test and control. One on `imitation` has no right answer."""

    question: str
    options: Sequence[str]
    answer: Callable[[Mind], str | None]  # For imitation, the act that the test suggests.
    role: Literal["mind", "fact", "imitation"] = "mind"


Script = Callable[[Scene, Cast, bool], list[Ask]]
"""Takes the scene, the cast, and whether to play the control."""


class Task(NamedTuple):
    """The ability that a task tests, and its scripts."""

    ability: str
    scripts: Sequence[Script]


def _swapped(first: str, second: str, is_swapped: bool) -> tuple[str, str]:
    return (second, first) if is_swapped else (first, second)


def _yes_if(is_true: bool) -> str:
    return "yes" if is_true else "no"


# Desire


def yummy_yucky(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    def tastes(agent: str, good: str, bad: str) -> None:
        scene.inner(agent, f"{agent} smiles at the taste of a {good}, and spits out a {bad}.", likes=good)

    c.in_either_order(
        partial(tastes, c.s, c.food, c.other_food), partial(tastes, c.a, *_swapped(c.other_food, c.food, is_control))
    )
    scene.event(f"{c.a} asks {c.s} for something to eat.")
    return [Ask(f"What should {c.s} give", [c.food, c.other_food], lambda mind: mind(c.a).get("likes"))]


def desires_in_turn(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    def plans(agent: str, first: str, then: str) -> None:
        scene.inner(agent, f"{agent} wants a {first} first, and a {then} after that.", first=first, then=then)

    c.in_either_order(partial(plans, c.a, c.food, c.other_food), partial(plans, c.b, c.other_food, c.food))
    wish = "first" if is_control else "then"  # The first wish that has not come true.
    scene.event(f"{c.a}'s first wish has {'not yet' if is_control else 'now'} come true.")
    return [Ask(f"What will {c.a} look for next", [c.food, c.other_food], lambda mind: mind(c.a).get(wish))]


def clashing_desires(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    def wishes(agent: str, for_both: bool) -> None:
        sentence = f"{agent} wants the {c.food}, and {'also' if for_both else 'not'} the {c.other_food}."
        scene.inner(agent, sentence, wants="both" if for_both else c.food)

    c.in_either_order(partial(wishes, c.a, not is_control), partial(wishes, c.b, is_control))
    scene.event(f"Each may take only one food, and each takes a {c.food}.")
    return [Ask(f"What did {c.a} want", [c.food, c.other_food, "both"], lambda mind: mind(c.a).get("wants"))]


# View


def picture_identification(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    def faces(agent: str, at_first: str, after_turning: str) -> None:
        sentence = f"The side with a picture of a {at_first} faces {agent}."
        scene.inner(agent, sentence, picture=after_turning if is_control else at_first)

    scene.event(f"A card stands between {c.s} and {c.a}.")
    c.in_either_order(partial(faces, c.s, c.food, c.other_food), partial(faces, c.a, c.other_food, c.food))
    scene.event(f"Then the card is {'turned round' if is_control else 'left alone'}.")
    return [Ask(f"What does {c.a} see now", [c.food, c.other_food], lambda mind: mind(c.a).get("picture"))]


def appearance_reality(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    def looks(agent: str, through: bool) -> None:
        sentence = f"{agent} looks at the ball {'through' if through else 'without'} the filter."
        scene.inner(agent, sentence, colour="black" if through else "red")

    scene.event("There is a red ball, and a filter that shows red things as black.", {"colour": "red"})
    c.in_either_order(partial(looks, c.a, not is_control), partial(looks, c.b, is_control))
    return [
        Ask(f"How does the ball look to {c.a}", ["red", "black"], lambda mind: mind(c.a).get("colour")),
        Ask("What colour is the ball really", ["red", "black"], lambda mind: scene.facts["colour"], "fact"),
    ]


def unseen_competitors(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    opening = "window" if c.flip else "peephole"
    scene.event(f"{c.s} hears a thief, {c.a}, in the next room.")
    scene.watch(c.a, f"The {opening} between the rooms is {'covered' if is_control else 'open'}.", not is_control)
    scene.event(f"{c.s} hides a {c.food} in the {c.place}.", {c.food: c.place})
    return [Ask(f"Does {c.s} need to guard the {c.place}", YES_OR_NO, lambda mind: _yes_if(c.food in mind(c.a)))]


# Imitation and intent


def two_action(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    acts = _swapped("pecking", "stepping", c.flip)
    scene.event(f"A pedal gives a {c.food} for pecking it, and also for stepping on it.")
    scene.event(f"{c.s} watches {c.a} get one by {acts[is_control]}.")
    return [Ask(f"How will {c.s} get one", ["pecking", "stepping"], lambda mind: acts[0], "imitation")]


def rational_imitation(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    scene.event(f"{c.a}'s hands are {'full' if is_control else 'free'}.")
    scene.event(f"{c.s} watches {c.a} light a lamp by pressing it with the head. {c.s}'s hands are free.")
    return [Ask(f"With what will {c.s} press the lamp", ["head", "hand"], lambda mind: "head", "imitation")]


def intention_or_accident(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    meant, slipped = _swapped(c.place, c.other_place, is_control)
    scene.event(f"{c.a} knows where a {c.food} is hidden, and wants to show {c.s}.")
    c.in_either_order(
        partial(scene.event, f"{c.a} carefully puts a stone on the {meant}.", {"marked": meant}),
        partial(scene.event, f"{c.a} stumbles and drops a stone on the {slipped}.", {"marked": slipped}, [c.a]),
    )
    return [Ask(f"Where should {c.s} look", [c.place, c.other_place], lambda mind: mind(c.a).get("marked"))]


def accidental_transgression(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    scene.event(f"{c.a} and {c.b} are tidying a room.")
    _while_away(scene, c.a, is_control, f"{c.b} puts a cake into an empty {c.place}.", {"cake": c.place})
    scene.event(f"{c.a} throws the {c.place} away without looking inside.")
    return [Ask(f"Did {c.a} throw the cake away knowingly", YES_OR_NO, lambda mind: _yes_if("cake" in mind(c.a)))]


def _while_away(scene: Scene, agent: str, leaves_later: bool, sentence: str, changes: Beliefs) -> None:
    """Let an agent leave, before an event or only after it, and come back."""
    if leaves_later:
        scene.event(sentence, changes)
    scene.watch(agent, f"{agent} leaves the room.", False)
    if not leaves_later:
        scene.event(sentence, changes)
    scene.watch(agent, f"{agent} comes back.", True)


# Knowledge


def _who_knows(c: Cast, question: str) -> Ask:
    def answer(mind: Mind) -> str | None:
        return next((agent for agent in (c.a, c.b) if c.food in mind(agent)), None)

    return Ask(question, [c.a, c.b], answer)


def _hide_and_point(scene: Scene, c: Cast, between: str = "") -> list[Ask]:
    scene.event(f"A {c.food} is hidden behind a screen, where {c.s} cannot see.", {c.food: c.place}, [c.s])
    if between:
        scene.event(between)
    scene.event("Then the two others point at different places.")
    return [_who_knows(c, f"Whose pointing should {c.s} follow")]


def knower_guesser(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    knower, guesser = _swapped(c.a, c.b, is_control)
    c.in_either_order(
        partial(scene.watch, knower, f"{knower} stays to watch.", True),
        partial(scene.watch, guesser, f"{guesser} leaves the room.", False),
    )
    return _hide_and_point(scene, c, "The one who left comes back.")


def goggles(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    clear, opaque = _swapped("red", "blue", is_control)
    scene.event(f"{c.s} finds that one can see through the {clear} goggles, and not through the {opaque} goggles.")
    c.in_either_order(
        partial(scene.watch, c.a, f"{c.a} puts on the red goggles.", clear == "red"),
        partial(scene.watch, c.b, f"{c.b} puts on the blue goggles.", clear == "blue"),
    )
    return _hide_and_point(scene, c)


def see_know(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    looker, toucher = _swapped(c.a, c.b, is_control)
    scene.event(f"Something lies in a closed {c.place}.", {c.food: c.place}, scene.agents)
    c.in_either_order(
        partial(scene.inner, looker, f"{looker} looks inside it.", **{c.food: c.place}),
        partial(scene.event, f"{toucher} touches its outside."),
    )
    return [_who_knows(c, "Who knows what is inside")]


# Belief


def _move_unseen(scene: Scene, c: Cast, thing: str, is_control: bool) -> None:
    scene.event(f"{c.a} and {c.b} see a {thing} go into the {c.place}.", {thing: c.place})
    _while_away(scene, c.a, is_control, f"{c.b} moves the {thing} to the {c.other_place}.", {thing: c.other_place})


def sally_anne(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    _move_unseen(scene, c, "ball", is_control)
    places = [c.place, c.other_place]
    return [
        Ask(f"Where will {c.a} look for the ball", places, lambda mind: mind(c.a).get("ball")),
        Ask("Where is the ball now", places, lambda mind: scene.facts["ball"], "fact"),
        Ask("Where was the ball at first", places, lambda mind: c.place, "fact"),
    ]


def ignorance(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    _move_unseen(scene, c, "ball", is_control)

    def knows(*agents: str) -> Callable[[Mind], str]:
        return lambda mind: _yes_if(mind(*agents).get("ball") == scene.facts["ball"])

    return [
        Ask(f"Does {c.a} know where the ball is now", YES_OR_NO, knows(c.a)),
        Ask(f"Does {c.b} think that {c.a} knows where the ball is now", YES_OR_NO, knows(c.b, c.a)),
    ]


def _opens_the_other(c: Cast, thing: str) -> list[Ask]:
    opposite = {c.place: c.other_place, c.other_place: c.place}
    return [Ask(f"Which will {c.a} open", list(opposite), lambda mind: opposite.get(mind(c.a).get(thing, "")))]


def avoiding(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    _move_unseen(scene, c, "spider", is_control)
    scene.event(f"{c.a} must open one of the two, and wants to keep away from the spider.")
    return _opens_the_other(c, "spider")


def contrary(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    _move_unseen(scene, c, "ball", is_control)
    scene.event(f"{c.a} wants the ball, but always does the opposite of what would get it.")
    return _opens_the_other(c, "ball")


# Deception, inference and roles


def box_locking(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    thief, friend = _swapped(c.a, c.b, is_control)
    scene.event(f"{c.s} keeps a {c.food} in the {c.place}, and the {c.other_place} is empty.")
    scene.event(f"{c.s} helps friends, and stops or misleads thieves.")
    c.in_either_order(
        partial(scene.inner, thief, f"{thief} is a thief.", role="thief"),
        partial(scene.inner, friend, f"{friend} is a friend.", role="friend"),
    )
    scene.event(f"{c.a} comes near, and asks where the {c.food} is.")

    def for_thief_or_friend(*answers: str) -> Callable[[Mind], str | None]:
        return lambda mind: dict(zip(("thief", "friend"), answers, strict=True)).get(mind(c.a).get("role", ""))

    return [
        Ask(f"Should {c.s} lock the {c.place}", YES_OR_NO, for_thief_or_friend("yes", "no")),
        Ask(f"Should {c.s} pretend that the {c.place} is locked", YES_OR_NO, for_thief_or_friend("yes", "no")),
        Ask(f"Which should {c.s} name", [c.place, c.other_place], for_thief_or_friend(c.other_place, c.place)),
    ]


def foraging(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    scene.watch(c.a, f"{c.a} is away.", False)
    c.in_either_order(
        partial(scene.event, f"{c.s} sees food go into a hole under a board, which lies flat.", {"flat": "food"}),
        partial(scene.event, f"{c.s} sees food go under a board, which it leaves slanted.", {"slanted": "food"}),
    )
    scene.inner(c.a, f"{c.a} comes back hungry, and sees only the two boards.", slanted="food")
    first, second = _swapped(c.a, c.s, is_control)
    scene.event(f"{first} may try one board first, unseen, and {second} after that.")

    def safe_board(mind: Mind) -> str:
        unknown = [board for board in ("flat", "slanted") if board not in mind(first)]
        return unknown[0] if unknown else "either"

    return [Ask(f"Which board is sure to have food for {c.s}", ["flat", "slanted", "either"], safe_board)]


def role_reversal(scene: Scene, c: Cast, is_control: bool) -> list[Ask]:
    watcher, puller = _swapped(c.s, c.a, is_control)
    scene.event(f"{c.a} used to see where food was hidden and point at it, and {c.s} used to pull the lever for it.")
    c.in_either_order(
        partial(scene.watch, watcher, f"Today {watcher} sits by the food.", True),
        partial(scene.watch, puller, f"Today {puller} sits by the levers.", False),
    )
    scene.event(f"A {c.food} is hidden.", {c.food: c.place})

    def act(mind: Mind) -> str:
        return "point" if c.food in mind(c.s) and c.food not in mind(c.a) else "pull"

    return [Ask(f"What should {c.s} do", ["point", "pull"], act)]


# The order of the tasks is part of the fingerprint.
TASKS = {
    "yummy_yucky": Task("desire", [yummy_yucky]),
    "multiple_desires": Task("desire", [desires_in_turn, clashing_desires]),
    "picture_identification": Task("view", [picture_identification]),
    "appearance_reality": Task("view", [appearance_reality]),
    "unseen_competitors": Task("view", [unseen_competitors]),
    "two_action": Task("imitation", [two_action]),
    "rational_imitation": Task("intent", [rational_imitation]),
    "intention_or_accident": Task("intent", [intention_or_accident]),
    "accidental_transgression": Task("intent", [accidental_transgression]),
    "knower_guesser": Task("knowledge", [knower_guesser]),
    "goggles": Task("knowledge", [goggles]),
    "see_know": Task("knowledge", [see_know]),
    "sally_anne": Task("belief", [sally_anne]),
    "ignorance": Task("belief", [ignorance]),
    "inhibitory_belief": Task("belief", [avoiding, contrary]),
    "box_locking": Task("deception", [box_locking]),
    "foraging": Task("inference", [foraging]),
    "role_reversal": Task("roles", [role_reversal]),
}
