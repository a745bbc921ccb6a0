"""Which files of a folder or a zip archive hold posts."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePath

from chain.corpus.readers.source import suffix_of, unpacked

ABOUT = re.compile(r"(?:read_?me|licen[cs]e|copying)(?:[._-].*)?", re.IGNORECASE)
PEOPLE = re.compile(r"users|accounts|profiles|followers|following", re.IGNORECASE)  # Their bios read like posts.
TWEETS = re.compile(r"tweets?(?:-part\d+)?\.js", re.IGNORECASE)
OFTEN_NOTES = (".json", ".xlsx")  # Exports and datasets keep settings, accounts and codebooks in these.


def is_visible(path: PurePath) -> bool:
    """Tell whether a path is neither hidden, nor a copy that macOS adds to a zip, nor Excel's lock file."""
    return not any(part.startswith((".", "~$")) or part == "__MACOSX" for part in path.parts)


def with_posts(
    paths: Sequence[PurePath], suffixes: Sequence[str], names_text: Callable[[PurePath], bool]
) -> list[PurePath]:
    """Return the files to read, from their paths within the folder."""
    tweets = {path for path in paths if TWEETS.fullmatch(unpacked(path).name)}
    # A Twitter archive also holds likes and private messages, which are other people's words.
    marked = {path.parent for path in paths if path.name in ("account.js", "manifest.js")}
    archives = {_root(path.parent) for path in tweets if path.parent in marked}
    found = [
        path
        for path in paths
        if suffix_of(path) in suffixes
        and not _is_about(path)
        and (path in tweets or (suffix_of(path) != ".js" and archives.isdisjoint(path.parents)))
    ]
    found = [path for path in found if not PEOPLE.fullmatch(unpacked(path).stem)] or found
    if len(found) < 2:
        return found
    return [path for path in found if suffix_of(path) not in OFTEN_NOTES or names_text(path)] or found


def _root(folder: PurePath) -> PurePath:
    return folder.parent if folder.name == "data" else folder


def _is_about(path: PurePath) -> bool:
    """Tell whether a file describes the data. A table such as license_plates.csv does not."""
    stem = unpacked(path).stem
    return ABOUT.fullmatch(stem) is not None and (suffix_of(path) == ".txt" or stem.isalpha())
