import csv
import re
import shutil
import subprocess
from itertools import product

import pytest
from playwright.sync_api import sync_playwright

import analysis
from analysis.report.table_formats import escape_latex
from benchmarks.simulated import Simulation
from chain import cli
from chain.store import Run
from tests.support import NEEDS_BROWSER, assert_refused

POSTS = [
    '<script>console.error("ran")</script><img src="missing.png"> &amp; {{ 7 * 7 }}',
    '=HYPERLINK("x", "y")',
    "[1] 100% \\input{absent} $x_1^2$ & #tag ~ -- \\\\ \\end{longtable} ^^5c",
    "*Café* naïve ą ŉ 日本語 😀 שלום\x00\x1b\r\nsecond line",
    '@user, "quoted"',
]
NAME = "a$b$_<i>"
SECTIONS = [
    "Overview",
    "Explorer",
    "What collapsed",
    "Over generations",
    "Final values",
    "Distributions",
    "Regressions",
    "Political lean",
    "Embedding map",
    "Posts",
    "Methods",
]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """A half-finished study with data for every section."""
    out = tmp_path_factory.mktemp("study")
    simulation = Simulation(out, POSTS)
    common = (f"dataset.name={NAME}", "generations=2", "eval_size=8", "clusters=12", "instruments.political_lean=nli")
    for cluster in range(12):
        more = {"stored": 1} if cluster == 7 else {}
        simulation.add(*common, f"cluster={cluster}", "metrics=[gaussianity,political_lean]", **more)
    with pytest.warns(UserWarning, match="[Uu]nfinished"):
        return analysis.analyze(out, outcomes=["gaussianity"], predictors=["lexical_diversity", "length"])


@pytest.fixture
def analyze(out, capsys):
    def analyze(*arguments):
        capsys.readouterr()
        return cli.main(["analyze", f"out={out}", *arguments]), *capsys.readouterr()

    return analyze


@pytest.mark.slow
@NEEDS_BROWSER
def test_the_page_opens_alone_with_no_network_and_posts_stay_text(page, tmp_path):
    alone, complaints, requests = shutil.copy(page, tmp_path), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
        tab = browser.new_context(offline=True, viewport={"width": 400, "height": 800}).new_page()
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", complaints.append)
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(f"file://{alone}")
        assert tab.locator("h2").all_text_contents() == SECTIONS
        assert tab.title() == f"Driftchain: {NAME}"
        assert tab.locator("td *, .post *").count() == 0
        shown = tab.locator(".prose td").all_text_contents()
        assert {*POSTS[:3], POSTS[4]} < set(shown)
        widths = tab.locator("figure img").evaluate_all("images => images.map(image => image.naturalWidth)")
        assert len(widths) == len(list(page.parent.glob("figures/*.png")))
        assert min(widths) > 500
        assert tab.evaluate("document.documentElement.scrollWidth") <= 400
        browser.close()
    assert (complaints, [url for url in requests if not url.startswith("data:")]) == ([], [f"file://{alone}"])


def test_each_figure_and_table_comes_in_two_formats(page):
    figures = ["generations-a-b-_-i", "findings", "collapse-vocabulary", "distributions", "embedding-map"]
    figures += [f"{kind}-a-b-_-i" for kind in ("forest", "heatmap", "residuals")]
    figures += [f"lean-{kind}" for kind in ("generations", "bins", "political-share")]
    starts = {"png": b"\x89PNG", "pdf": b"%PDF"}
    assert {path.name for path in page.parent.glob("figures/*")} == {f"{a}.{b}" for a, b in product(figures, starts)}
    assert all(path.read_bytes()[:4] == starts[path.suffix[1:]] for path in page.parent.glob("figures/*"))
    spreadsheets, typeset = ({path.stem for path in page.parent.glob(f"tables/*.{kind}")} for kind in ("csv", "tex"))
    assert (
        spreadsheets
        == typeset
        > {"by_generation", "final", "coefficients", "fits", "chains", "lean_bins", "instruments"}
    )


def test_a_spreadsheet_finds_no_formula(page):
    [path] = page.parent.glob("tables/posts-*.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        human = [row["Human"] for row in csv.DictReader(file)]
    assert human == [POSTS[0], f"'{POSTS[1]}", POSTS[2], POSTS[3], f"'{POSTS[4]}"]


def test_latex_gets_no_command_from_a_post():
    assert escape_latex("[5%] \\x{é}😀\n--") == r"{[}5\%] \textbackslash{}x\{é\}{[}U+1F600] -{}-"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_pdflatex_sets_every_table(page, tmp_path):
    tables = "".join(path.read_text(encoding="utf-8") for path in page.parent.glob("tables/*.tex"))
    signs = escape_latex("".join(map(chr, range(0x2200))).replace("", " "))
    start = r"\documentclass{article}\usepackage{lmodern,array,booktabs,longtable}\begin{document}"
    (tmp_path / "all.tex").write_text(start + tables + signs + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-no-shell-escape", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-1000:]
    assert (
        max(map(float, re.findall(r"\(([\d.]+)pt too wide\) in alignment", done.stdout)), default=0) < 72
    )  # The page's margin, in points.


@pytest.mark.slow
def test_one_real_chain_gets_the_sections_that_it_has_data_for(run, out, analyze, small_model):
    run("metrics=[length]", "train.lr=0.0005", "lora.rank=4")
    (out / "report/figures").mkdir(parents=True)
    (out / "report/figures/mine.png").write_text("the user's")
    assert analyze()[0] == 0
    text = (out / "report/report.html").read_text(encoding="utf-8")
    assert [title for title in SECTIONS if f"<h2>{title}" in text] == [*SECTIONS[:6], *SECTIONS[-2:]]
    for fact in (
        "1 chain of 3 generations",
        "posts (300 posts, 3 to 200 tokens)",
        "rank 4",
        "peak learning rate 0.0005",
    ):
        assert fact in text
    assert f"torch {Run.find(out)[0].info.versions['torch']}" in text
    assert str(small_model("llama").parent) not in text

    run("metrics=[]", "learner=ngram")
    status, said, _ = analyze("learner=ngram")
    assert (status, [path.name for path in out.glob("report/figures/[!c]*")]) == (0, ["mine.png"])  # Not collapse-*.
    assert "No generation has a score yet" in said
    assert "made by the n-gram learner" in (out / "report/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_damage_mixed_instruments_and_chains_with_nothing_yet_are_named(out, analyze):
    simulation, small = Simulation(out), ("metrics=[quality]", "generations=2", "eval_size=8")
    simulation.add(*small, stored=0)
    assert analyze()[0] == 0
    simulation.add(*small, "seed=1", "instruments.quality=judge", stored=1)
    broken = simulation.add(*small, "seed=2")
    next(broken.folder.glob("scores/gen_001*")).write_text("[{")
    status, said, _ = analyze()
    assert status == 0
    for phrase in ("(0 of 2)", "Mixed instruments for quality", f"A chain is left out. {broken.folder}"):
        assert phrase in said


@pytest.mark.slow
def test_several_processes_write_the_same_report(out, analyze, monkeypatch):
    for seed in range(2):
        Simulation(out).add("metrics=[quality]", "generations=2", f"seed={seed}", "dataset.name=$x$", stored=1)
    analyze()
    alone = (out / "report/report.html").read_bytes()
    monkeypatch.setattr("analysis.parallel.MIN_CHAINS", 1)
    analyze()
    assert (out / "report/report.html").read_bytes() == alone


@pytest.mark.slow
def test_an_unscored_first_generation_is_named(out, analyze):
    run = Simulation(out).add("metrics=[quality]", "generations=2")
    next(run.folder.glob("scores/gen_000*")).unlink()
    assert "Generation 0 lacks quality in every chain" in analyze("metrics=[quality]")[1]


@pytest.mark.parametrize(
    ("argument", "phrase"),
    [
        ("report.outcomes=[vendi]", "These chains have no vendi. Choose from quality"),
        ("report.outcome=quality", "Did you mean 'report.outcomes'"),
        ("predictors=[length]", "Did you mean 'report.predictors'"),
        ("report.last=0", "whole number"),
        ("ratio=0.1", "None of the 1 runs"),
        ("score.sample=3", "takes no score"),
        ("out=absent", "no runs in absent"),
    ],
)
def test_mistakes(out, analyze, argument, phrase):
    Simulation(out).add("metrics=[quality]", "generations=2")
    status, _, error = analyze(argument)
    assert_refused(status, error, phrase)
    assert not (out / "report").exists()
