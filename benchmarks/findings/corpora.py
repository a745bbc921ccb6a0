"""Prepares the files of posts that the studies of docs/findings.md read."""

import hashlib
from pathlib import Path

import pandas as pd

from driftchain.common.tables import load_table

# Our copies of the corpora have these in place of every user's name. That makes them the commonest words, and chains
# collapse onto them.
STAND_INS = r"@user\b|\bu/user\b"


def drop_stand_ins(source: Path, target: Path) -> None:
    """Copy the posts that have no stand-in for a name. Cutting out only the stand-in would leave broken sentences."""
    table = load_table(source)
    kept = table[~table["text"].str.contains(STAND_INS)]
    _write(kept, target)
    print(f"{target}: {len(kept):,} of {len(table):,} posts")


def split_members(source: Path, folder: Path) -> None:
    """Split a file of tweets in two by `member`, so that no chain sees the lean classifier's training authors."""
    table = load_table(source)
    is_for_chains = table["member"].map(lambda member: hashlib.sha256(str(member).encode()).digest()[0] % 2 == 1)
    for name, half in {"congress": table[is_for_chains], "other_members": table[~is_for_chains]}.items():
        _write(half[["text", "party"]], folder / f"{name}.jsonl")
        print(f"{folder / name}.jsonl: {len(half):,} posts by {half['member'].nunique():,} members")


def _write(table: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_json(path, orient="records", lines=True)
