"""Fields inside records, named by their route, as in tweet.full_text or data[].text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from chain.corpus.readers.columns import LIST, PREVIEW, Samples, is_text_name

DEPTH = 10  # Steps to the deepest field that can be chosen.
KEYED = "{}"  # A step into an object that serves as a list, with ids for keys. In a name it reads as LIST.
ITEMS = 1000  # Items of one list that are looked at.

Route = tuple[str, ...]

_ID = re.compile(r"\d+|.*\d.*\d.*|t\d_\w+")


def name_of(route: Route) -> str:
    return ".".join(route).replace(KEYED, LIST).replace(f".{LIST}", LIST)


def scope_of(route: Route) -> Route:
    """Return the route to the items of the innermost list that a field is in."""
    return route[: max((i + 1 for i, step in enumerate(route) if step in (LIST, KEYED)), default=0)]


def survey(records: Iterable[Any]) -> tuple[list[Route], Samples]:
    """Return the routes to all fields, outermost first, and the values of those that hold text."""
    found: dict[Route, list[str]] = {}
    counts: Counter[Route] = Counter()
    for record in records:
        counts[()] += 1
        for route, value in _leaves(record, (), counts):
            found.setdefault(route, []).extend([value] if isinstance(value, str) else [])
    routes = sorted(filter(None, found), key=len)
    samples = {}
    for i, route in enumerate(routes):
        if texts := found[route]:  # Blanks stand for the records that lack the field.
            count = counts[scope_of(route)]
            texts = [text for text in texts if text]
            kept = texts[: -(-len(texts) * PREVIEW // max(count, PREVIEW))]
            samples[i] = kept + [""] * (min(count, PREVIEW) - len(kept))
    return routes, samples


def are_ids(keys: Iterable[str]) -> bool:
    return all(map(_ID.fullmatch, keys))


def rich_text(value: Any) -> str | None:
    """Join a Telegram message that is a list of plain and formatted pieces. Return None for anything else."""
    if not isinstance(value, list):
        return None
    pieces = [piece.get("text") if isinstance(piece, dict) and "type" in piece else piece for piece in value]
    if pieces == value or not all(isinstance(piece, str) for piece in pieces):
        return None
    return "".join(map(str, pieces))


def _leaves(value: Any, route: Route, counts: Counter[Route]) -> Iterator[tuple[Route, Any]]:
    if not isinstance(value, dict | list) or len(route) >= DEPTH:
        yield route, value
    elif route and is_text_name(route[-1]) and (text := rich_text(value)) is not None:
        yield route, text
    elif isinstance(value, list) or (route and _is_keyed(value)):
        step, items = (LIST, value) if isinstance(value, list) else (KEYED, value.values())
        for item in islice(items, ITEMS):
            counts[*route, step] += 1
            yield from _leaves(item, (*route, step), counts)
    else:
        for key, inner in value.items():
            yield from _leaves(inner, (*route, key), counts)


def _is_keyed(value: dict[str, Any]) -> bool:
    return all(isinstance(inner, dict) for inner in value.values()) and are_ids(value)
