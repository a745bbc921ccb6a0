"""The steps before and after the studies. docs/findings.md shows how they are used."""

import argparse
from pathlib import Path

from benchmarks.findings.corpora import drop_stand_ins, split_members
from benchmarks.findings.kept import keep_tables
from benchmarks.findings.tables import markdown_tables

FOLDER = Path(__file__).resolve().parents[2] / "docs" / "findings"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.findings", description=__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="the folder of the kept tables")
    steps = parser.add_subparsers(dest="step", required=True)
    posts = steps.add_parser("posts", help="copy the posts that have no stand-in for a name, such as @user")
    posts.add_argument("file", type=Path)
    posts.add_argument("to", type=Path)
    members = steps.add_parser("members", help="split a file with the columns text, party and member in two, by member")
    members.add_argument("file", type=Path)
    members.add_argument("to", type=Path)
    keep = steps.add_parser("keep", help="keep the tables of a study's report")
    keep.add_argument("report", type=Path, help="the report's folder")
    keep.add_argument("name", help="the name of the folder to keep them in")
    steps.add_parser("tables", help="print the tables of docs/findings.md")
    options = parser.parse_args(arguments)
    if options.step == "posts":
        drop_stand_ins(options.file, options.to)
    elif options.step == "members":
        split_members(options.file, options.to)
    elif options.step == "keep":
        keep_tables(options.report, options.folder / options.name)
    else:
        print(*markdown_tables(options.folder), sep="\n\n")


if __name__ == "__main__":
    main()
