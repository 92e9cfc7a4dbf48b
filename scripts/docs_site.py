"""MkDocs's hooks. The site has the repository's own layout, so that one link works in both."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files

import interp_physics as ip

ROOT = Path(__file__).resolve().parents[1]


class FencedExamples(griffe.Extension):
    """Markdown would take a docstring's `>>>` for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value)


def _published():
    """The pages, and each file of the repository that one of them links to."""
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))]
    return sorted({path.resolve().relative_to(ROOT) for path in [*pages, *links] if path.is_file()})


def on_files(files, config):
    theme = [file for file in files if file.src_dir != config.docs_dir]
    own = [File(str(path), str(ROOT), config.site_dir, config.use_directory_urls) for path in _published()]
    return Files([*theme, *own])


def on_page_markdown(markdown, page, **_):
    """Add each public name's docstring to the API page. The package's own table says where each is defined."""
    if page.file.src_uri != "docs/api.md":
        return markdown
    entries = [
        f"::: interp_physics.{ip._HOME[name]}.{name}\n    options: {{heading: ip.{name}, toc_label: {name}}}"
        for name in sorted(ip.__all__, key=str.lower)
    ]
    return "\n\n".join([markdown, "## Reference", *entries])
