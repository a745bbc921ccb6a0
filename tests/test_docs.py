"""The commands, examples and links of the README and the manual.

The tutorial and the page on extending have tests of their own. A command that needs the hub's datasets, a GPU, a
server, an account or hours is checked as far as its settings. The others run, at a small size.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from benchmarks.simulated import Simulation
from chain import cli
from chain.config import grid, overrides
from chain.jobs import site
from chain.jobs.plan import resolve
from chain.scoring.request import parse
from metrics import probes
from tests.support import ROOT, made_up_posts

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]
OUT_OF_REACH = re.compile(
    r"dataset(\.domains\.\w+)?=|dataset\.hub|site=|judge\.|wandb\.|study=|clusters=|detoxify|model="
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    for line in "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines():
        match shlex.split(line, comments=True):
            case ["python", "-m", "chain.run", *settings] | ["scripts/run", *settings]:
                yield "run", settings
            case ["python", "-m", "chain", verb, *settings]:
                yield verb, settings


def examples(page):
    return [] if page.stem in ("tutorial", "extending") else [*commands(page), *blocks(page, "python")]


@pytest.fixture(scope="module")
def small(small_model):
    sizes = (
        "scale=laptop device=cpu generations=2 train_size=6 eval_size=6 sampling.max_new_tokens=6 save_adapters=true"
    )
    return [*sizes.split(), f"model.names=[{small_model('llama')}]", "metrics=[length,positivity]"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    rows = [f"{2018 + n % 3},{'DR'[n % 2]},{text}" for n, text in enumerate(made_up_posts(300))]
    for name in ("posts.csv", "news.csv", "labelled.csv", "tweets"):
        (folder / name).write_text("\n".join(["year,party,text", *rows]))
    generations = [f"{n % 3},{text}" for n, text in enumerate(made_up_posts(30))]
    (folder / "generations.csv").write_text("\n".join(["generation,text", *generations]))
    (folder / "site.yaml").write_text(blocks(ROOT / "docs/cluster.md", "yaml")[0])
    return folder


def check_settings(verb, settings):
    """Read a command's settings as its verb would, without running it."""
    rest = site.split([setting for setting in settings if setting != "--dashboard"])[2]
    if verb in ("score", "log"):
        return parse(rest)
    study, rest = overrides.take(rest, "study")
    for setting in rest:  # The findings page names data files that its reader must bring.
        for name in re.findall(r"(?:=|,)([\w/]+\.jsonl(?:\.gz)?)", setting):
            (path := Path(name)).parent.mkdir(exist_ok=True)
            path.touch()
    return resolve(grid.expand(rest, study), lambda: False)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_commands_and_examples_work(page, folder, small, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "study"))
    for cluster in range(30) if page.stem == "analysis" else []:
        Simulation(Path("runs")).add("metrics=[quality]", "generations=2", "clusters=30", f"cluster={cluster}")
    if page.stem in ("runs", "scoring", "probes", "cluster"):
        assert cli.main(["run", *small, "dataset.path=posts.csv", "ratio=1"]) == 0
    for verb, settings in commands(page):
        if OUT_OF_REACH.search(" ".join(settings)):
            assert check_settings(verb, settings)
            continue
        added = []
        if any("probes=" in setting for setting in settings):
            added.append("probe.sample=1")
        if any("probes=" in setting and "values" in setting for setting in settings):
            added += ["probe.values.personas=3", "probe.values.topics=[chess]"]
        if verb in ("run", "sweep", "corpus", "doctor"):
            added += [*small, "dataset.path=posts.csv"]
        if verb == "import":
            added.append("metrics=[length]")
        if verb == "sweep":
            added.append("site.workers=1")
            if "mode=telephone" not in settings:
                added.append("learner=ngram")
        assert cli.main([verb, *settings, *added]) == 0, (settings, capsys.readouterr().err)
    for code in blocks(page, "python"):
        exec(code, {})


def test_the_questionnaire_in_the_docs_is_one(tmp_path):
    (tmp_path / "form.yaml").write_text(blocks(ROOT / "docs/values.md", "yaml")[0])
    assert probes.build("values", {"path": str(tmp_path / "form.yaml")}).describe()["topics"] == ["trains"]


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / (path or page.name)
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)
    assert all(f"docs/{page.name}" in PAGES[0].read_text(encoding="utf-8") for page in MANUAL)
