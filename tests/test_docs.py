"""The documentation agrees with the code."""

import re
import tomllib
from pathlib import Path

import pytest

from docs.generate import render_pages
from models.rl.config import AGENTS
from models.simulation.rewards import REWARDS
from pipelines.experiments.loader import validate_experiment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_generated_sections_are_up_to_date():
    outdated = [page.name for page, text in render_pages().items() if page.read_text() != text]
    assert outdated == [], "Run `make docs`."


@pytest.mark.parametrize("names", [AGENTS, REWARDS], ids=["agents", "rewards"])
def test_every_built_in_has_a_row(names):
    text = (ROOT / "docs" / "agents.md").read_text()
    assert [name for name in names if f"| `{name}` |" not in text] == []


def test_example_experiments_are_valid():
    examples = [
        example
        for page in PAGES
        for example in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)
        if page.stem != "extending"  # its example needs files, and has a test of its own
    ]
    assert len(examples) >= 3
    for example in examples:
        assert validate_experiment({"symbols": ["A"]} | tomllib.loads(example), "example").agents


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_cited_source_paths_exist(page):
    directories = "benchmarks|features|markets|models|pipelines|tests|warehouse"
    paths = re.findall(rf"`(?:python )?((?:{directories})/[\w./-]+)", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []
