"""Run the Python blocks of the manual's pages, and write what they print and draw into the pages.

An `output` block straight after a Python block gets what that prints. A picture straight after those gets what it
draws. Name the pages, or else all are run. tests/test_docs.py checks that the outputs stay true.
"""

import contextlib
import io
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from matplotlib import pyplot

from interp_physics import files, plotting

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_EXAMPLE = re.compile(
    r"```python\n(?P<code>.*?)```\n(?:\n```output\n(?P<output>.*?)```\n)?(?:\n!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.DOTALL,
)


def run(page: Path) -> Iterator[tuple[re.Match, str]]:
    """Each example, with what it printed. A page's examples share their variables."""
    variables: dict = {}
    for example in _EXAMPLE.finditer(page.read_text(encoding="utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example["code"], variables)
        yield example, "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
        pyplot.close("all")


def refresh(page: Path) -> None:
    outputs = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for example, printed in run(page):
            if example["output"] is not None:
                outputs.append((*example.span("output"), printed))
            if example["picture"] and pyplot.get_fignums():
                plotting.save(plotting.fit_rows(pyplot.gcf()), page.parent / example["picture"])
    text = page.read_text(encoding="utf-8")
    for start, stop, printed in reversed(outputs):
        text = text[:start] + printed + text[stop:]
    files.write(page, text)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        refresh(page)
