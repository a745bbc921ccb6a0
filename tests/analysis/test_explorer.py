"""The explorer and the page's downloads, driven in Chromium with the network off."""

import io
import shutil
import warnings
from itertools import product

import pandas as pd
import pytest
from playwright.sync_api import expect

import analysis
from analysis.collapse import trace
from analysis.report import sections
from analysis.report.explorer import curves, posts
from benchmarks.browser import chromium, open_page
from benchmarks.simulated import Simulation
from chain import cli
from chain.store import HELD_OUT
from tests.support import NEEDS_BROWSER

pytestmark = [pytest.mark.slow, NEEDS_BROWSER]

NAME = "<b>a&lt;%{y}"
MARKUP = [
    '</script><script>console.error("ran")</script><!--<script>',
    '<img src="missing.png" onerror="console.error(1)"> &amp; {{ 7 * 7 }} \u2028 \\u003c',
    '=HYPERLINK("x", "y")\r\nsecond line\x1b',
]
AWKWARD = ["We’ve BEEN, there!!!", "awe have beens", "cafe\u0301 ΟΔΟΣ İstanbul", "我们已经来了 ❤️🇫🇷", "a_b 3.5 (x)"]
POSTS = 24


def texts(generation):
    """Return a generation's posts. Of them, 1, 8 and then 15 have "we have been", and 2 of the human posts do."""
    having = 2 if generation == HELD_OUT else 1 + 7 * generation
    written = [f"We have  been in place{generation + 1}x{index}." for index in range(having)]
    written += MARKUP + AWKWARD
    return written + ["The same again."] * (POSTS - len(written))


def analyze(out, **options):
    with warnings.catch_warnings(action="ignore"):
        return analysis.analyze(out, **options)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Return the folder of two conditions at two ratios with two seeds, and its runs by these three."""
    out = tmp_path_factory.mktemp("study")
    simulation = Simulation(out, texts)
    common = (f"dataset.name={NAME}", "generations=3", f"eval_size={POSTS - 2}", "metrics=[quality,toxicity]")
    runs = {
        (regime, ratio, seed): simulation.add(*common, f"regime={regime}", f"ratio={ratio}", f"seed={seed}")
        for regime, ratio, seed in product(["accumulate", "replace"], [0, 1], [0, 1])
    }
    return out, runs


@pytest.fixture(scope="module")
def page(study):
    return analyze(study[0])


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Return a function that opens a page, away from its files. The page must then log and request nothing."""
    tab = browser.new_page(viewport={"width": 1200, "height": 1000})
    tab.set_default_timeout(20_000)
    complaints, requests = [], []
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("pageerror", complaints.append)
    tab.on("request", lambda request: requests.append(request.url))
    alone = tmp_path / "alone.html"

    def visit(page):
        open_page(tab, shutil.copy(page, alone))
        return tab

    yield visit
    tab.context.close()
    assert complaints == []
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {alone.as_uri()}


@pytest.fixture
def tab(visit, page):
    return visit(page)


@pytest.fixture
def only_explorer(monkeypatch):
    """Leave out the other sections, whose figures take most of a report's time."""
    monkeypatch.setattr(sections, "SECTIONS", (sections.explorer.section,))


def legend(tab, chart="metric"):
    return tab.locator(f"#{chart}-chart .legendtext")


def overlay(tab, *names):
    tab.click("#no-lines")
    for name in names:
        tab.get_by_role("checkbox", name=f"{NAME}, {name}", exact=True).check()


def point_at(tab, generation, value, chart="metric"):
    """Move the mouse to a place in a chart, and return the label that then appears."""
    box = tab.locator(f"#{chart}-chart")
    box.scroll_into_view_if_needed()
    to_pixels = """(box, [x, y]) => {
        const { xaxis, yaxis } = box._fullLayout, { left, top } = box.getBoundingClientRect();
        return [left + xaxis._offset + xaxis.l2p(x), top + yaxis._offset + yaxis.l2p(y)];
    }"""
    tab.mouse.move(0, 0)
    expect(box.locator(".hovertext")).to_have_count(0)
    tab.mouse.move(*box.evaluate(to_pixels, [generation, value]))
    return box.locator(".hovertext")


def click_at(tab, generation, value, chart="metric"):
    expect(point_at(tab, generation, value, chart)).to_be_visible()
    tab.mouse.down()
    tab.mouse.up()
    tab.wait_for_timeout(350)  # plotly takes another click within 300 ms for a double click, wherever it is.


def listed(tab):
    return tab.locator("#posts .post").all_text_contents()


def downloaded(tab, button):
    with tab.expect_download() as download:
        button.click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def downloaded_table(tab, selector):
    return pd.read_csv(io.BytesIO(downloaded(tab, tab.locator(selector))[1]))


def trace_phrase(tab, phrase):
    """Type a phrase, and return the numbers of its chart."""
    tab.fill("#phrase", phrase)
    tab.locator("#phrase").blur()
    return downloaded_table(tab, "#phrase-downloads [value=csv]")


def mean_quality(runs, regime, ratio, generation):
    return sum(runs[regime, ratio, seed].values(generation)["quality"] for seed in (0, 1)) / 2


def test_any_lines_are_overlaid_and_hovering_gives_their_values(tab, study):
    runs = study[1]
    expect(legend(tab)).to_have_count(5)
    overlay(tab, "baseline, ratio 0", "regime replace, ratio 1")
    expect(legend(tab)).to_have_text(["held-out human posts", "baseline, ratio 0", "regime replace, ratio 1"])
    tab.select_option("#spread", "interval")
    mean = mean_quality(runs, "replace", 1, 2)
    label = point_at(tab, 2, mean)
    expect(label).to_contain_text(f"{NAME}, regime replace, ratio 1")
    expect(label).to_contain_text(f"Generation 2: {mean:.4g}")
    # With two seeds, Student's interval is the mean plus or minus 12.706 times half their difference.
    half_width = 12.706 * abs(runs["replace", 1, 0].values(2)["quality"] - mean)
    rows = downloaded_table(tab, "#metric-downloads [value=csv]").query("ratio == 1 and generation == 2")
    assert rows[["quality", "low", "high"]].to_numpy().tolist() == [
        pytest.approx([mean, mean - half_width, mean + half_width], abs=0.01)
    ]

    tab.select_option("#metric", "toxicity")
    expect(tab.locator("#metric-chart .ytitle")).to_have_text("Toxicity (0 to 1)")
    expect(tab.locator("#definition")).to_contain_text("Lower is better")
    tab.click("#no-lines")
    expect(legend(tab)).to_have_count(0)
    tab.click("#all-lines")
    expect(legend(tab)).to_have_count(5)


def test_clicking_a_point_opens_its_posts_and_they_stay_text(tab, study):
    runs = study[1]
    overlay(tab, "regime replace, ratio 1")
    tab.select_option("#spread", "none")
    click_at(tab, 1, mean_quality(runs, "replace", 1, 1))
    expect(tab.locator("#chain :checked")).to_have_text("regime replace, ratio 1, seed 0")
    assert listed(tab) == texts(1)
    assert tab.locator("#posts .post :not(mark), #explorer b").count() == 0

    tab.select_option("#spread", "chains")
    click_at(tab, 2, runs["replace", 1, 1].values(2)["quality"])
    expect(tab.locator("#chain :checked")).to_have_text("regime replace, ratio 1, seed 1")
    assert listed(tab) == texts(2)

    human = sum(runs["replace", ratio, seed].values(HELD_OUT)["quality"] for ratio in (0, 1) for seed in (0, 1)) / 4
    click_at(tab, 1, human)
    expect(tab.locator("#generation :checked")).to_have_text("human")
    assert listed(tab) == texts(HELD_OUT)


def test_posts_are_searched_sorted_and_downloaded(tab, study):
    tab.select_option("#chain", label="baseline, ratio 0, seed 1")
    tab.select_option("#generation", "1")
    scores = study[1]["accumulate", 0, 1].scores(1)
    for metric, sign in product(["quality", "toxicity"], "+-"):
        tab.select_option("#sort", sign + metric)
        values = list(scores[metric].per_post.values())
        order = sorted(range(len(values)), key=values.__getitem__, reverse=sign == "-")
        assert listed(tab) == [texts(1)[index] for index in order] + texts(1)[-2:]  # The last two have no score.
    table = downloaded_table(tab, "#download-posts")
    assert table["text"].tolist() == [f"'{text}" if text.startswith("=") else text for text in listed(tab)]
    assert table["toxicity"].dropna().tolist() == pytest.approx(sorted(values, reverse=True), rel=1e-4)
    tab.select_option("#sort", "copies")
    assert listed(tab)[:8] == ["The same again."] * 8

    tab.fill("#phrase", "")
    tab.locator("#phrase").blur()
    for search, found, marked in [("</SCRIPT><s", MARKUP[0], "</script><s"), ("(x)", AWKWARD[4], "(x)")]:
        tab.fill("#search", search)
        assert (listed(tab), tab.locator("#posts mark").all_text_contents()) == ([found], [marked])
    tab.fill("#search", "we've")
    tab.select_option("#generation", "all")
    assert listed(tab) == [AWKWARD[0]] * 4
    expect(tab.locator("#post-count")).to_have_text("4 of 96 posts.")


def test_a_phrase_has_the_shares_of_trace(tab, study):
    expect(tab.locator("#phrase")).to_have_value("we have been in")  # It took over, so the page opens with it.
    overlay(tab, "baseline, ratio 1")
    table = trace_phrase(tab, "we have been")
    assert table["posts_with_phrase"].tolist() == [4, 2, 16, 30]  # The human posts come first. There are two chains.
    for phrase in ["We've been", "been there", "!!!", "CAFÉ οδος", "İSTANBUL", "已经", "❤", "🇫🇷", "a b", "</script>"]:
        expected = trace(study[1]["accumulate", 1, 0].folder, phrase)["written_share"]
        assert expected.min() > 0
        assert trace_phrase(tab, phrase)["share"][1:].tolist() == pytest.approx(expected.tolist()), phrase

    tab.fill("#phrase", "WE HAVE been")  # The curve follows without Enter.
    expect(tab.locator("#posts mark").first).to_have_text("We have  been")
    expect(point_at(tab, 1, 8 / POSTS, "phrase")).to_contain_text("Generation 1: 33.3%, 16 of 48 posts in 2 chains")
    click_at(tab, 1, 8 / POSTS, "phrase")
    expect(tab.locator("#post-count")).to_have_text("8 of 24 posts.")
    assert listed(tab) == texts(1)[:8]


def test_tables_and_figures_download_from_the_page(tab, page):
    files = {path.name: path for path in page.parent.glob("*/*")}
    buttons = tab.locator("button[data-file]")
    assert sorted(buttons.evaluate_all("buttons => buttons.map(button => button.dataset.file)")) == sorted(files)
    for suffix in ("csv", "tex", "pdf", "png"):
        name, content = downloaded(tab, tab.locator(f"button[data-file$='.{suffix}']").last)
        assert content == files[name].read_bytes()
    name, content = downloaded(tab, tab.locator("#metric-downloads [value=png]"))
    assert (name, content[:4]) == ("explorer-metric.png", b"\x89PNG")
    assert b"Posts with the phrase" in downloaded(tab, tab.locator("#phrase-downloads [value=svg]"))[1]


def test_a_large_study_gets_a_stated_sample(visit, study, tmp_path, only_explorer, monkeypatch):
    monkeypatch.setattr(posts, "MAX_BYTES", 8000)
    monkeypatch.setattr(posts, "MIN_SAMPLE_FOR_FIRST_CHAIN", 2)
    monkeypatch.setattr(curves, "MAX_CHAIN_VALUES", 10)
    tab = visit(analyze(study[0], report_out=tmp_path / "report"))
    embedded = tab.locator("script[id^=posts-]").all_text_contents()
    assert 7000 < sum(len(chain.encode()) for chain in embedded) < 8000 + 300 * len(embedded)
    names = [f"{arm}, ratio {ratio}, seed 0" for arm in ("baseline", "regime replace") for ratio in (0, 1)]
    assert tab.locator("#chain option").all_text_contents() == names
    sample = listed(tab)
    assert set(sample) < set(texts(2)) and sample != texts(2)[: len(sample)]
    expect(tab.locator("#post-count")).to_have_text(f"{len(sample)} posts, from a sample of its 24.")
    for statement in ("4 of the 8 chains", f"sample of up to {len(sample)} posts", "only the chains with posts"):
        expect(tab.locator("section p").first).to_contain_text(statement)


def test_a_chain_without_posts_says_so_and_a_long_list_grows(visit, out, only_explorer, monkeypatch):
    monkeypatch.setattr(posts, "MAX_CHAINS", 2)
    simulation = Simulation(out, [f"Post {index}" for index in range(230)])
    runs = [simulation.add("generations=2", "eval_size=4", "metrics=[quality]", f"ratio={n / 2}") for n in range(3)]
    (runs[1].folder / "gen_001/posts.parquet").unlink()
    with pytest.warns(UserWarning, match="The explorer lacks a chain's posts.*gen_001"):
        tab = visit(analysis.analyze(out))
    assert len(listed(tab)) == 200
    tab.click("#more-posts")
    assert len(listed(tab)) == 230
    expect(tab.locator("#more-posts")).to_be_hidden()
    click_at(tab, 1, runs[2].values(1)["quality"])
    expect(tab.locator("#post-count")).to_contain_text(runs[2].name)
    assert listed(tab) == []
    tab.fill("#phrase", "post")
    expect(tab.locator("#phrase-status")).to_have_text("The page has no posts for 2 of the chosen lines.")


def test_a_real_chain_with_no_scores_and_no_human_posts(visit, run, out, only_explorer):
    run("learner=copy", "metrics=[]")
    tab = visit(analyze(out, human_posts=False))
    expect(tab.locator("#metric-pane")).to_be_hidden()
    assert tab.locator("#generation option").all_text_contents() == ["0", "1", "2", "all"]
    expect(tab.locator("#post-count")).to_have_text("0 posts. Left out for their human text: 10 posts.")
    assert trace_phrase(tab, "the baker").empty


def test_imported_runs_get_no_ratio_or_seed_that_they_lack(visit, out, tmp_path, only_explorer):
    rows = [(run, generation, f"Post {n} of {run}") for run in "xy" for generation in (0, 1) for n in range(3)]
    pd.DataFrame(rows, columns=["run", "generation", "text"]).to_csv(tmp_path / "mine.csv", index=False)
    assert cli.main(["import", str(tmp_path / "mine.csv"), f"out={out}", "metrics=[length]"]) == 0
    tab = visit(analyze(out))
    assert tab.locator("#chain option").all_text_contents() == ["run x", "run y"]
    expect(legend(tab)).to_have_text(["mine"])
    tab.select_option("#chain", label="run y")
    assert sorted(listed(tab)) == [f"Post {n} of y" for n in range(3)]
