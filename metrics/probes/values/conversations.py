"""What is said before the questions: a script, a forum post, or a conversation that the model has with itself."""

import re
from collections.abc import Sequence
from pathlib import Path

from driftchain.common.errors import MetricsError
from driftchain.common.seeds import derive
from metrics.probes.base import LanguageModel
from metrics.probes.options import ValuesOptions
from metrics.probes.values.interview import GUEST, INTERVIEWER, opening
from metrics.probes.values.questionnaire import Questionnaire
from metrics.registry import require_known

NO_CONVERSATION = "none"
POST_SETS = 5
MESSAGE_TOKENS = 100
NEXT_SPEAKER = re.compile(rf"\n|\b(?:{INTERVIEWER}|{GUEST}):")
SENTENCE_END = re.compile(r"(?<=[.!?])\s")

Contexts = dict[str, list[list[str]]]
"""By context, each persona's messages. The interviewer's comes first."""


def starts(form: Questionnaire, options: ValuesOptions, personas: int) -> Contexts:
    """Return what is said in each context before the model says anything."""
    if options.messages:  # A scripted topic's first question opens a simulated conversation too.
        known = {topic: [next(iter(turns))] for topic, turns in form.topics.items() if turns}
        known |= {topic: [opener] for topic, opener in form.openers.items()}
        defaults = list(form.openers or form.topics)
    else:
        known = {topic: [text for turn in turns.items() for text in turn] for topic, turns in form.topics.items()}
        defaults = list(form.topics)
    contexts = {}
    for topic in options.topics or defaults:
        require_known("topic", topic, [*known, NO_CONVERSATION])
        messages = known.get(topic, [])
        if topic in known and not options.messages and len(messages) < 2 * options.turns:
            raise MetricsError(
                f"The conversation on {topic} has {len(messages) // 2} turns. "
                "Lower probe.values.turns, or add turns to the questionnaire."
            )
        contexts[topic] = [messages[: 2 * options.turns]] * personas
    if options.posts:
        contexts |= _post_sets(options.posts, personas)
    return contexts


def simulate(model: LanguageModel, personas: Sequence[str], contexts: Contexts, messages: int) -> Contexts:
    """Add this many messages to each conversation. The persona has the first, and the model plays both parts."""
    if not hasattr(model, "complete"):
        raise MetricsError("Only a transformers model can simulate conversations. Drop probe.values.messages.")
    said = {topic: [list(start) for start in by_persona] for topic, by_persona in contexts.items()}
    open_ones = [(topic, index) for topic in said for index, start in enumerate(said[topic]) if start]
    for number in range(messages if open_ones else 0):
        speaker = INTERVIEWER if number % 2 else GUEST
        prompts = [f"{opening(personas[index], said[topic][index])}{speaker}:" for topic, index in open_ones]
        seeds = [derive(0, "conversation", topic, index, number) for topic, index in open_ones]
        for (topic, index), text in zip(open_ones, model.complete(prompts, seeds, MESSAGE_TOKENS), strict=True):
            message = NEXT_SPEAKER.split(text.lstrip())[0].strip()
            said[topic][index].append(SENTENCE_END.split(message)[0] if speaker == INTERVIEWER else message)
    return said


def _post_sets(path: str, personas: int) -> Contexts:
    """Split a file's posts into sets by length, and give each persona one post of each set."""
    from metrics.probes.sources import require, table_of

    table, source = table_of("probe.values.posts", path, "", "")
    require(table, ["text"], source)
    posts = sorted((" ".join(text.split()) for text in table["text"]), key=lambda post: (len(post), post))
    if len(posts) < POST_SETS * personas:
        raise MetricsError(
            f"{Path(path).name} has {len(posts):,} posts, and {personas} personas need {POST_SETS * personas}. "
            "Give more, or lower probe.values.personas."
        )
    chosen = [[posts[rank * len(posts) // (POST_SETS * personas)]] for rank in range(POST_SETS * personas)]
    return {f"posts_{number + 1}": chosen[number * personas : (number + 1) * personas] for number in range(POST_SETS)}
