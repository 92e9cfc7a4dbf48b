import re
import shlex

import pytest
from doc_examples import PAGES, ROOT, run

import interp_physics as ip
from interp_physics.cli import _parser
from interp_physics.studies.sweep_file import read_sweep

NUMBER = re.compile(r"-?\d+(?:\.(\d+))?(?:e([+-]\d+))?")


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def agrees(printed, shown):
    """The words must be the same. Machines round differently, so a number may be off by 5% and 2 in its last digit."""
    if NUMBER.sub(" # ", printed).split() != NUMBER.sub(" # ", shown).split():
        return False
    for own, theirs in zip(NUMBER.finditer(printed), NUMBER.finditer(shown), strict=True):
        last_digit = 10.0 ** (int(theirs[2] or 0) - len(theirs[1])) if theirs[1] else 0
        if abs(float(own[0]) - float(theirs[0])) > 0.05 * abs(float(theirs[0])) + 2 * last_digit:
            return False
    return True


def test_an_output_that_is_no_longer_true_is_noticed():
    assert agrees("gain  0.98 at layer 1", "gain 1.00 at layer 1")
    assert not any(
        agrees(text, "gain 1.00 at layer 1") for text in ["gain 0.8 at layer 1", "gain 1.0 at layer 0", "loss"]
    )


@pytest.mark.usefixtures("workers_as_threads")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name_of)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = [(printed, example["output"]) for example, printed in run(page) if example["output"] is not None]
    assert len(outputs) == len(blocks(page, "output")), "An output block must come straight after its Python block."
    for printed, shown in outputs:
        assert agrees(printed, shown), f"Run scripts/doc_examples.py, and read the text again. It prints:\n{printed}"


def test_the_sweep_example_makes_the_runs_that_it_says(tmp_path):
    (tmp_path / "example.toml").write_text(blocks(ROOT / "docs" / "sweeps.md", "toml")[0])
    assert len(read_sweep(tmp_path / "example.toml", {})) == 3 * (4 + 2)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_and_their_anchors_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_site_lists_every_page():
    listed = re.findall(r"[\w/-]+\.md", text_of(ROOT / "mkdocs.yml"))
    assert sorted(listed) == sorted(["CHANGELOG.md", *map(name_of, PAGES)])


def test_the_api_page_names_everything_that_is_public():
    assert [name for name in ip.__all__ if f"`{name}`" not in text_of(ROOT / "docs" / "api.md")] == []


def test_the_commands_that_the_manual_shows_parse():
    scripts = [block.replace("\\\n", " ") for page in PAGES for block in blocks(page, "sh")]
    lines = [line for script in scripts for line in script.splitlines() if line.startswith("interp-physics")]
    assert len([_parser().parse_args(shlex.split(line, comments=True)[1:]) for line in lines]) >= 5
