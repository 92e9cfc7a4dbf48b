import re
import shlex
from pathlib import Path

import pytest

import interp_physics as ip
from interp_physics.cli import _parser
from interp_physics.studies.sweep_file import read_sweep

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})


def test_the_sweep_example_makes_the_runs_that_it_says(tmp_path):
    (tmp_path / "example.toml").write_text(blocks(ROOT / "docs" / "commands.md", "toml")[0])
    assert len(read_sweep(tmp_path / "example.toml", {})) == 3 * (4 + 2)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_page_names_everything_that_is_public():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in ip.__all__ if f"`{name}`" not in text] == []


def test_the_readmes_commands_parse():
    lines = [
        line for block in blocks(PAGES[0], "sh") for line in block.splitlines() if line.startswith("interp-physics")
    ]
    assert len([_parser().parse_args(shlex.split(line, comments=True)[1:]) for line in lines]) >= 5
