"""Posts with prompts in the terminal, the tables, the report, an export and an import."""

import json
import warnings

import pandas as pd
import pytest

import analysis
from analysis.report import sections
from analysis.report.content import ReportData, ReportOptions
from analysis.report.human_text import HumanText
from analysis.study import Study
from benchmarks.browser import chromium, open_page
from chain import cli
from chain.store import Run
from tests.support import NEEDS_BROWSER, assert_refused, made_up_posts

SIZES = ["scale=laptop", "learner=ngram", "train_size=16", "eval_size=6", "generations=2"]


def main(*arguments):
    return cli.main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def pairs_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "pairs.jsonl"
    rows = [{"prompt": f"<i>Zebra</i> {i}?", "response": post} for i, post in enumerate(made_up_posts(80))]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def folder(pairs_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    arguments = ["task=respond", f"dataset.path={pairs_file}", "pool.reuse_human=true", "metrics=[length,perplexity]"]
    assert main("run", *SIZES, *arguments, "ngram.order=1", f"out={out}") == 0
    return Run.folders(out)[0]


def report_data(out, **options):
    return ReportData(Study.read_and_warn(out), ReportOptions(**options))


def test_the_terminal_shows_the_task_and_the_prompts(pairs_file, out, capsys):
    arguments = [*SIZES, "task=respond", f"dataset.path={pairs_file}", "metrics=[]", f"out={out}"]
    assert main("corpus", *arguments) == 0
    assert "80 responses to 80 prompts" in (shown := capsys.readouterr().out) and "?\n    => " in shown
    assert main("run", *arguments, "sampling.max_new_tokens=3") == 0
    shown, notes = capsys.readouterr()
    assert shown.splitlines()[0].endswith("task respond") and "?\n    => " in shown
    assert (shown + notes).count("were cut at 3 tokens. Raise sampling.max_new_tokens") == 1
    assert Run.folders(out)[0].name.startswith("pairs-respond-r0.5-s0-")


def test_tables_and_traces_cover_scored_posts_and_the_pool(folder):
    posts = analysis.posts(folder)
    assert posts["prompt"].str.contains("Zebra").all()
    assert analysis.load(folder)["perplexity"].gt(1).all()
    synthetic = posts[posts["origin"] == "synthetic"]
    assert not (synthetic["scored"] & synthetic["in_pool"]).any()
    has_word = synthetic["text"].str.contains(r"\bthe\b", case=False)
    expected = has_word.groupby(synthetic["generation"]).mean().tolist()
    assert analysis.trace(folder, "the")["written_share"].tolist() == pytest.approx(expected)
    assert analysis.trace(folder, "zebra")[["written_share", "trained_share"]].eq(0).all(axis=None)


def test_examples_line_up_by_prompt_and_the_methods_describe_the_task(folder):
    data = report_data(folder)
    [table] = sections.examples.posts_section(data).tables
    scored = analysis.posts(folder).query("scored and generation == 1").set_index("prompt")["text"]
    assert table.frame["Generation 1"].tolist() == scored[table.frame["Prompt"]].tolist()
    methods = sections.methods.section(data).paragraphs[0]
    for phrase in ("answered human prompts", "drawn again from generation 0", "the perplexity of each", "80 responses"):
        assert phrase in methods
    assert "Kovač" not in methods and "unused" not in methods


def test_the_methods_of_a_fully_fine_tuned_continuation(small_model, tmp_path, out):
    (tmp_path / "book.txt").write_text(" ".join(made_up_posts(60)))
    arguments = ["learner=full", f"model.names={small_model('llama')}", "task=continue", "task.block_tokens=16"]
    arguments += ["train_size=4", "eval_size=2", "generations=1", "metrics=[length]", "scale=laptop", "device=cpu"]
    assert main("run", *arguments, f"dataset.path={tmp_path / 'book.txt'}", f"out={out}") == 0
    section = sections.methods.section(report_data(out))
    for phrase in ("blocks of 16 tokens", "all the weights", "followed its prompt.", "to exactly 8 tokens"):
        assert phrase in section.paragraphs[0]
    assert "LoRA" not in section.paragraphs[0] and any("Shumailov" in entry for entry in section.bullets)


@pytest.mark.slow
@NEEDS_BROWSER
def test_the_explorer_shows_prompts_as_text_unless_human_text_is_left_out(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "SECTIONS", (sections.explorer.section, sections.examples.posts_section))
    with warnings.catch_warnings(action="ignore"):
        page = analysis.analyze(folder, report_out=tmp_path / "with")
        analysis.analyze(folder, report_out=tmp_path / "without", human_posts=False)
    assert not any(b"Zebra" in path.read_bytes() for path in (tmp_path / "without").rglob("*.*"))
    with chromium() as browser:
        tab = browser.new_page()
        open_page(tab, page)
        shown = [tab.locator(f"#posts .{part}").all_text_contents() for part in ("prompt", "post")]
    last = analysis.posts(folder).query("origin == 'synthetic' and generation == 1")
    assert shown == [last["prompt"].tolist(), last["text"].tolist()]


def test_the_report_takes_edits_and_the_whole_sample_of_the_corpus_for_human_text(posts_file, out):
    arguments = ["policy=edit", "policy.threshold=0.01", "metrics=[]", f"dataset.path={posts_file}", f"out={out}"]
    assert main("run", *SIZES, *arguments) == 0
    [run] = Run.find(out)
    edits = [post.text for post in run.history(before=2) if post.source]
    assert not all(map(HumanText(made_up_posts(300)).is_in, edits))
    assert all(map(HumanText.of(run).is_in, [*edits, *made_up_posts(300)]))


def test_an_export_has_prompts_only_with_human_text_and_they_survive_an_import(folder, tmp_path):
    assert main("export", f"out={folder}", f"to={tmp_path / 'public'}") == 0
    assert "prompt" not in pd.read_parquet(tmp_path / "public/posts.parquet")
    assert main("export", f"out={folder}", f"to={tmp_path / 'all'}", "export.human_posts=true") == 0
    assert pd.read_parquet(tmp_path / "all/human.parquet")["prompt"].notna().all()
    assert main("import", tmp_path / "all", f"out={tmp_path / 'again'}") == 0
    imported = analysis.posts(Run.folders(tmp_path / "again")[0])[["id", "prompt", "text"]]
    original = analysis.posts(folder).query("origin == 'synthetic'")[["id", "prompt", "text"]]
    assert imported.to_numpy().tolist() == original.to_numpy().tolist()


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(("column", "short"), [("response", True), ("text", True), ("what_it_said", False)])
def test_import_keeps_a_prompt_and_never_takes_it_for_the_text(tmp_path, out, column, short, suffix):
    prompts = [f"{post} " * 3 for post in made_up_posts(8)]
    texts = [f"Yes{i}" for i in range(8)] if short else made_up_posts(8, seed=1)
    table = pd.DataFrame({"generation": [0] * 4 + [1] * 4, "Prompt": prompts, column: texts})
    path = tmp_path / f"table.{suffix}"
    path.write_text(table.to_csv(index=False) if suffix == "csv" else table.to_json(orient="records", lines=True))
    assert main("import", path, "metrics=[]", f"out={out}") == 0
    posts = analysis.posts(Run.folders(out)[0])
    assert (posts["prompt"].tolist(), posts["text"].tolist()) == (prompts, texts)


def test_import_refuses_a_table_that_has_only_prompts(tmp_path, out, capsys):
    pd.DataFrame({"generation": [0, 0, 1, 1], "prompt": made_up_posts(4)}).to_csv(tmp_path / "t.csv", index=False)
    assert_refused(main("import", tmp_path / "t.csv", f"out={out}"), capsys.readouterr().err, "dataset.text_column")
