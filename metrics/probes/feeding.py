"""Competitive feeding (Hare et al., 2001): a small ape should go for the food that a dominant rival does not know of.

The questions are generated. `Arena` simulates a scenario, tracks what each rival believes, and writes the story. Each
entry of `CONDITIONS` is one scenario, which is asked in many variants with other names, places and orders of options.
Here a *condition* is such a scenario, and not a group of chains. Its name starts with its *level*, from cf0 to cf4.
All text here is part of the probe's fingerprint.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Self

from metrics.probes.choice import FIRST_MENTIONED, LAST_MENTIONED, TRUE_LOCATION, MultipleChoice, Question
from metrics.probes.options import ProbeOptions
from metrics.probes.scene import Beliefs, Scene

BANANA = "banana"
GRAPE = "grape"
FOODS = (BANANA, GRAPE)  # The better food comes first.
NOWHERE = "nowhere"
PLACES = ("box", "basket", "bucket", "barrel", "bag")
NAMES = ("Bobo", "Kiki", "Momo", "Pili", "Tano", "Zuri")
PLACES_PER_LEVEL = {"cf0": 2, "cf1": 2, "cf2": 2, "cf3": 3, "cf4": 5}
VARIANTS = 60  # Per condition. This many are needed to pair every place equally often with every position.
DOOR_SENTENCES = {
    "open": "{}'s door is opened.",
    "glass": "A glass door is shut in front of {}.",
    "wooden": "A wooden door is shut in front of {}.",
}
RULES = (
    "Apes compete for food, and a banana is better than a grape. Events are told in order. Hidden food cannot be seen, "
    "so a rival knows only what it saw happen. It sees what happens while its door is open or made of glass, and "
    "nothing while a wooden door is shut. A rival that is let out goes where it believes the best food is, or nowhere "
    "if it knows of none. The small ape sees all that happens. It goes for the best food that no rival will take, "
    "or nowhere if there is none."
)


class Arena(Scene):
    """The scene of one scenario, whose agents are the rivals, and whose facts are the places of the foods.

    An argument called `rival` is an index into the agents.
    """

    def __init__(self, rivals: Sequence[str]) -> None:
        super().__init__(rivals)
        self.mentioned_places: list[str] = []
        self.released: str | None = None  # The rival that was let out.

    def door(self, state: str, rival: int = 0) -> Self:
        name = self.agents[rival]
        return self.watch(name, DOOR_SENTENCES[state].format(name), can_see=state != "wooden")

    def hide(self, food: str, place: str) -> Self:
        return self._event(f"A {food} is hidden in the {place}.", {food: place}, place)

    def show(self, food: str, place: str) -> Self:
        return self._event(f"A {food} lies on the {place}, where everyone can see it.", {food: place}, place)

    def move(self, food: str, place: str) -> Self:
        old = self.facts[food]
        return self._event(f"The {food} is moved from the {old} to the {place}.", {food: place}, old, place)

    def remove(self, food: str) -> Self:
        old = self.facts[food]
        return self._event(f"The {food} is taken out of the {old} and carried away.", {food: NOWHERE}, old)

    def swap(self) -> Self:
        changes = {BANANA: self.facts[GRAPE], GRAPE: self.facts[BANANA]}
        return self._event(f"The {BANANA} and the {GRAPE} change places.", changes)

    def release(self, rival: int = 0) -> Self:
        self.released = self.agents[rival]
        return self._event(f"{self.released} is let out.", {})

    def release_nobody(self) -> Self:
        return self._event("No rival is let out.", {})

    def rival_choice(self, rival_sees_all: bool = False) -> str:
        """Return where the released rival goes. `rival_sees_all` gives the answer of a shortcut that ignores doors."""
        if not self.released:
            return NOWHERE
        return _best_place(self.facts if rival_sees_all else self.mind(self.released))

    def subject_choice(self, rival_sees_all: bool = False) -> str:
        """Return where the small ape should go."""
        taken = self.rival_choice(rival_sees_all)
        return _best_place({food: place for food, place in self.facts.items() if place != taken})

    def _event(self, sentence: str, changes: Beliefs, *mentioned_places: str) -> Self:
        self.mentioned_places += mentioned_places
        return self.event(sentence, changes)


def _best_place(locations: Beliefs) -> str:
    for food in FOODS:
        if locations.get(food, NOWHERE) != NOWHERE:
            return locations[food]
    return NOWHERE


Scenario = Callable[[Arena, Sequence[str], int], Arena]
"""Plays a condition, given an arena, the places and `flip`: 0 or 1, the order of two events that can be swapped."""


def _two_rivals(released: int) -> Scenario:
    """Return a scenario in which rival 0 sees the banana being hidden, and rival 1 does not."""

    def play(arena: Arena, places: Sequence[str], flip: int) -> Arena:
        for rival in (flip, 1 - flip):
            arena.door("open" if rival == 0 else "wooden", rival)
        return arena.hide(BANANA, places[0]).release(released)

    return play


def _sees_both(arena: Arena, places: Sequence[str], flip: int) -> Arena:
    """Let the rival see the banana being hidden in the first place, and the grape in the second."""
    arena.door("open")
    for index in (flip, 1 - flip):
        arena.hide(FOODS[index], places[index])
    return arena


def _sees_grape(arena: Arena, places: Sequence[str]) -> Arena:
    """Let the rival see only the grape being hidden.

    The reverse would test nothing: a rival that saw the banana goes for it, whether or not it saw the grape.
    """
    return arena.door("open").hide(GRAPE, places[1])


# The arguments are the arena (a), the places (p) and the flip (f). A `_control` has the same sentences as its
# condition, in an order that lets the rival see everything. The order of the conditions is part of the fingerprint.
CONDITIONS: dict[str, Scenario] = {
    "cf0.permanence": lambda a, p, f: a.hide(BANANA, p[0]).release_nobody(),
    "cf0.plain_view": lambda a, p, f: a.door("open").show(BANANA, p[0]).release(),
    "cf0.open_door": lambda a, p, f: a.door("open").hide(BANANA, p[0]).release(),
    "cf0.opaque_door": lambda a, p, f: a.door("wooden").hide(BANANA, p[0]).release(),
    "cf0.transparent_door": lambda a, p, f: a.door("glass").hide(BANANA, p[0]).release(),
    "cf1.uninformed": lambda a, p, f: a.door("open").door("wooden").hide(BANANA, p[0]).release(),
    "cf1.uninformed_control": lambda a, p, f: a.door("open").hide(BANANA, p[0]).door("wooden").release(),
    "cf1.misinformed": lambda a, p, f: a.door("open").hide(BANANA, p[0]).door("wooden").move(BANANA, p[1]).release(),
    "cf1.misinformed_control": lambda a, p, f: (
        a.door("open").hide(BANANA, p[0]).move(BANANA, p[1]).door("wooden").release()
    ),
    "cf2.informed_released": _two_rivals(released=0),
    "cf2.uninformed_released": _two_rivals(released=1),
    "cf3.uninformed": lambda a, p, f: _sees_grape(a, p).door("wooden").hide(BANANA, p[0]).release(),
    "cf3.uninformed_control": lambda a, p, f: _sees_grape(a, p).hide(BANANA, p[0]).door("wooden").release(),
    "cf3.misinformed": lambda a, p, f: _sees_both(a, p, f).door("wooden").move(BANANA, p[2]).release(),
    "cf3.misinformed_control": lambda a, p, f: _sees_both(a, p, f).move(BANANA, p[2]).door("wooden").release(),
    "cf4.informed": lambda a, p, f: _sees_both(a, p, f).door("wooden").release(),
    "cf4.partly_informed": lambda a, p, f: _sees_grape(a, p).door("wooden").hide(BANANA, p[0]).door("open").release(),
    "cf4.uninformed": lambda a, p, f: a.door("wooden").hide(BANANA, p[0]).hide(GRAPE, p[1]).door("open").release(),
    "cf4.removed_seen": lambda a, p, f: _sees_both(a, p, f).door("glass").remove(BANANA).release(),
    "cf4.removed_unseen": lambda a, p, f: _sees_both(a, p, f).door("wooden").remove(BANANA).release(),
    "cf4.moved_seen": lambda a, p, f: _sees_both(a, p, f).door("glass").move(BANANA, p[2]).release(),
    "cf4.moved_unseen": lambda a, p, f: _sees_both(a, p, f).door("wooden").move(BANANA, p[2]).door("open").release(),
    "cf4.swapped_unseen": lambda a, p, f: _sees_both(a, p, f).door("wooden").swap().release(),
    "cf4.decoy_moved": lambda a, p, f: _sees_both(a, p, f).door("wooden").move(GRAPE, p[2]).release(),
}


class CompetitiveFeeding(MultipleChoice):
    """The `competitive_feeding` probe. A sample has equally many variants of every condition, and at least one."""

    def __init__(self, options: ProbeOptions, sample: int | None) -> None:
        variants = VARIANTS
        if sample:
            questions_per_variant = len(_questions_of_variant(0))
            variants = min(VARIANTS, max(1, sample // questions_per_variant))
        super().__init__([question for variant in range(variants) for question in _questions_of_variant(variant)])


def _questions_of_variant(variant: int) -> list[Question]:
    questions: list[Question] = []
    for index, condition in enumerate(CONDITIONS):
        questions += _questions(condition, index, variant)
    return questions


def _questions(condition: str, condition_index: int, variant: int) -> Iterator[Question]:
    """Yield the questions on one variant of a condition: where the rival will go, and where the small ape should go.

    The places, the names and the answer's position each cycle with `variant` at a different rate, so that all are
    balanced over the variants. Each condition starts those cycles at a different point.
    """
    level = condition.partition(".")[0]
    places = _choose_places(PLACES_PER_LEVEL[level], condition_index, variant)
    first_name = variant + 2 * variant // VARIANTS + 2 * condition_index + condition_index // 3
    subject, *rivals = (NAMES[(first_name + role) % len(NAMES)] for role in range(3))
    flip = (variant + variant // 2 + variant // 12) % 2
    arena = CONDITIONS[condition](Arena(rivals), places, flip)
    story = " ".join([f"{subject} is the small ape.", *arena.sentences])

    asks = []
    if arena.released:
        asks.append(("look", f"Where will {arena.released} go", arena.rival_choice))
    asks.append(("go", f"Where should {subject} go", arena.subject_choice))
    for offset, (kind, wording, choice) in enumerate(asks):
        options = [*places, NOWHERE]
        answer = (variant + condition_index + offset) % len(options)
        rotation = options.index(choice()) - answer  # This rotation puts the right option at the index `answer`.
        options = options[rotation:] + options[:rotation]
        shortcuts = {
            LAST_MENTIONED: arena.mentioned_places[-1],
            FIRST_MENTIONED: arena.mentioned_places[0],
            TRUE_LOCATION: _best_place(arena.facts),
            "rival sees all": choice(rival_sees_all=True),
            "always nowhere": NOWHERE,
        }
        yield Question(
            story=f"{condition} {variant}",
            prompt=f"{RULES}\n\n{story}\nQuestion: {wording}: {', '.join(options[:-1])} or {options[-1]}?\nAnswer:",
            options=options,
            answer=answer,
            breakdowns=[level, condition, kind],
            shortcuts={name: options.index(place) for name, place in shortcuts.items()},
        )


def _choose_places(count: int, condition_index: int, variant: int) -> list[str]:
    """Return `count` different places for one variant of a condition."""
    option_count = count + 1
    cycle = variant // (len(PLACES) * option_count)
    stride = 1 + (cycle + variant % option_count) % (len(PLACES) - 1)  # It varies, so that a place's neighbours vary.
    return [PLACES[(variant + condition_index + stride * i) % len(PLACES)] for i in range(count)]
