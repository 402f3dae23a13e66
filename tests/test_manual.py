"""Every code block in the README and the manual, page by page."""

import argparse
import runpy
import shlex
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from matplotlib import pyplot

from pyro_cocoiv import CoCoIV, Settings, baselines, cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def fences(page):
    return [own for own in MarkdownIt().parse(page.read_text()) if own.type == "fence"]


def blocks(page, language):
    return [own.content for own in fences(page) if own.info == language]


def commands(program):
    lines = (line for page in PAGES for own in blocks(page, "sh") for line in own.splitlines())
    words = (shlex.split(line, comments=True) for line in lines)
    return [own[1:] for own in words if own[0] == program]


@pytest.fixture
def global_state_is_untouched():
    """Switched off here: Dask's own threads draw from Python's generator."""


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """It has the reader's own survey.csv, and networks train for a moment only."""
    rng = np.random.default_rng(0)
    offer, (age, u) = rng.integers(2, size=600), rng.normal(size=(2, 600))
    training = rng.normal(2 * offer + u) > 1
    earnings = rng.normal(1 + training + age + u).clip(min=0)
    columns = {"training": training * 1, "earnings": earnings, "offer": offer, "age": age}
    distance = rng.normal(size=600)
    columns |= {"distance": distance, "hours": rng.normal(distance + u)}
    pd.DataFrame(columns).to_csv(tmp_path / "survey.csv", index=False)
    monkeypatch.chdir(tmp_path)
    brief = replace(Settings(), epochs=1, epoch_steps=2, draws=1)
    monkeypatch.setattr(
        CoCoIV.__init__,
        "__kwdefaults__",
        {**CoCoIV.__init__.__kwdefaults__, "settings": brief},
    )
    monkeypatch.setattr(baselines, "DVAECIV", partial(baselines.DVAECIV, epochs=1))
    yield
    pyplot.close("all")


def test_every_block_is_of_a_kind_that_is_checked():
    kinds = {own.info for page in PAGES for own in fences(page)}
    assert kinds <= {"python", "sh", "bat", "text", "{eval-rst}", "{toctree}"}
    lines = (line for page in PAGES for own in blocks(page, "sh") for line in own.splitlines())
    assert {line.split()[0] for line in lines} == {"cocoiv", "make", "python"}


@pytest.mark.slow
@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize(
    "page", [own for own in PAGES if blocks(own, "python")], ids=lambda own: own.stem
)
def test_python_blocks_run(page):
    scope = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), scope)
    if "table" in scope and "failure" in getattr(scope["table"], "columns", ()):
        assert scope["table"]["failure"].isna().all()
    if page.name == "README.md":
        effect = scope["fit"].effect()
        low, high = effect.interval
        assert f"# {effect.estimate:.3f}, ({low:.3f}, {high:.3f})" in page.read_text()
        assert scope["quick"].effect().verdict == "unconfirmed"


@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize("words", commands("cocoiv"), ids=lambda own: own[0])
def test_commands_run(words):
    assert cli.main(words) == 0


@pytest.mark.parametrize("words", commands("make"), ids=" ".join)
def test_make_has_the_target(words):
    subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("words", commands("python"), ids=" ".join)
def test_a_long_study_takes_its_arguments(words, monkeypatch):
    def parse_and_stop(parser, argv=None):
        sys.exit(len(parser.parse_known_args(words[2:])[1]))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module(words[1], run_name="__main__")
