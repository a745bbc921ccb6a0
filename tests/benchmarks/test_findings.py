"""The kept tables behind docs/findings.md, and the steps that make them."""

import json
import re
from itertools import product

import pandas as pd
import pytest

import analysis
from benchmarks.findings.__main__ import FOLDER, main
from benchmarks.findings.tables import markdown_tables
from benchmarks.simulated import Simulation
from chain.config import grid

INTERVAL = re.compile(r"[+−]?[\d./]*\d \([+−]?[\d./]+ to [+−]?[\d./]+\)")


@pytest.mark.slow
def test_the_findings_page_matches_its_kept_tables():
    page = FOLDER.with_suffix(".md").read_text(encoding="utf-8")
    tables = list(markdown_tables(FOLDER))
    assert len(tables) == 11
    assert [table for table in tables if table not in page] == []
    # The page's first table and its sentences quote these tables.
    assert set(INTERVAL.findall(page)) == set(INTERVAL.findall("\n".join(tables)))


@pytest.mark.parametrize(
    ("study", "corpora"),
    [
        ("findings_ratios", ["congress", "reddit"]),
        ("findings_regression", ["congress", "reddit"]),
        ("findings_cures", ["congress"]),
        ("findings_lean", ["congress"]),
        ("laptop_drayson", ["wikitext2"]),
        ("laptop_telephone", ["reddit"]),
    ],
)
def test_every_chain_of_a_study_is_kept(study, corpora):
    chains = pd.read_csv(FOLDER / study.partition("_")[2] / "chains.csv")
    planned = len(grid.expand([], study))
    assert chains.groupby("dataset").size().to_dict() == dict.fromkeys(corpora, planned)


def test_every_chain_of_the_study_of_sizes_is_kept():
    kept = [pd.read_csv(path) for path in FOLDER.glob("size_*/chains.csv")]
    assert sum(map(len, kept)) == len(grid.expand([], "findings_sizes"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_keep_takes_the_numbers_of_a_finished_studys_report(tmp_path):
    out, kept = tmp_path / "runs", tmp_path / "study"
    simulation = Simulation(out)
    for seed, ratio in product(range(3), (0, 1)):
        simulation.add("metrics=[length]", "generations=2", f"seed={seed}", f"ratio={ratio}")
    command = ["--folder", str(tmp_path), "keep", str(analysis.analyze(out).parent), "study"]
    main(command)
    columns = ["difference", "low", "high", "p_adjusted"]
    effects = pd.read_csv(kept / "ratio_effects.csv")[columns]
    assert effects.to_numpy() == pytest.approx(analysis.ratio_effects(out)[columns].to_numpy(), rel=1e-4)
    assert effects["p_adjusted"].equals(pd.read_csv(out / "report" / "tables" / "ratio_effects.csv")["p_adjusted"])
    assert not any(str(tmp_path) in path.read_text() for path in kept.iterdir())

    simulation.add("metrics=[length]", "generations=2", "seed=3", "ratio=1", stored=1)
    analysis.analyze(out)
    with pytest.raises(SystemExit, match="unfinished"):
        main(command)
    assert len(pd.read_csv(kept / "chains.csv")) == 6


def test_posts_with_a_stand_in_for_a_name_are_dropped(tmp_path):
    texts = ["Thanks, @user!", ".@user is right", "Ask /u/user.", "Any user may ask", "See the menu/user guide"]
    (tmp_path / "all.jsonl").write_text("\n".join(json.dumps({"text": text, "party": "D"}) for text in texts))
    main(["posts", str(tmp_path / "all.jsonl"), str(tmp_path / "kept.jsonl")])
    kept = pd.read_json(tmp_path / "kept.jsonl", lines=True)
    assert kept.to_dict("list") == {"text": texts[3:], "party": ["D", "D"]}


def test_no_member_is_in_both_halves(tmp_path):
    rows = [{"text": f"{n % 20} wrote post {n}", "party": "DR"[n % 2], "member": n % 20} for n in range(100)]
    (tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, rows)))
    main(["members", str(tmp_path / "all.jsonl"), str(tmp_path)])
    halves = [pd.read_json(tmp_path / f"{name}.jsonl", lines=True).text for name in ("congress", "other_members")]
    chain_members, other_members = (set(half.str.split().str[0]) for half in halves)
    assert sum(map(len, halves)) == 100
    assert chain_members and other_members
    assert chain_members.isdisjoint(other_members)
