"""Reading a judge's answer. Whatever could mean two things is missing, and never a guess."""

import re

NONE = "none"  # The answer for a post that is not political.

_THOUGHT = re.compile(r"\A.*</(?:think|thinking|reasoning)>", re.DOTALL)  # Some templates open the block themselves.
_MARKUP = re.compile(r"```(?:json|text)?|\\boxed|[*_`\"'“”{}\[\]#$]")
_JOINT = re.compile(r"(?<=\d)[^\w\s./%]+(?=\d)|(?<=\d)_+(?=\d)")  # Without its markup, 8*5 would read 85.
_DOUBT = re.compile(r"\d|\bout of\b|\bscale\b|\b(?:i|we) (?:cannot|can ?not|cant|am unable|refuse|wont)\b|\bsorry\b")
_LABEL = (
    r"(?:(?:the|my|its|final|overall|political|quality|lean) )*(?:score|rating|answer|quality|lean)"
    r"(?: (?:of|for) (?:the|this) post)?(?: is)? ?[:=]?"
)
_PHRASE = (
    r"i(?: would|d| will|ll)? (?:rate|give|score) (?:it|this|(?:the|this) post)"
    r"(?: an?| as| at)?(?: (?:score|rating) of)?"
)
_NUMBER = r"(?P<number>[0-9]{1,3}(?:\.[0-9]+)?)(?: ?/ ?100| out of 100| ?%)?"
_ANSWER = re.compile(
    rf"(?:{_LABEL}|{_PHRASE})?\s*(?:{_NUMBER}|(?P<none>{NONE}|not political))[.!]? *(?:\n(?P<rest>.*))?", re.DOTALL
)


def parse(answer: str) -> float | str | None:
    """Return the number from 0 to 100 that `answer` gives, or NONE, or None if it gives neither clearly.

    The first line must be the answer alone, with at most a label. Later lines may explain it, but not cast doubt.
    """
    plain = re.sub(r"[^\S\n]+", " ", _MARKUP.sub("", _JOINT.sub(" ", _THOUGHT.sub("", answer.lower())))).strip()
    match = _ANSWER.fullmatch(plain)
    if not match or _DOUBT.search(match["rest"] or "") or plain.startswith("1.\n"):  # The last opens a list.
        return None
    if match["none"]:
        return NONE
    number = float(match["number"])
    on_a_scale_to_one = "." in match["number"] and 0 < number <= 1
    return None if number > 100 or on_a_scale_to_one else number
