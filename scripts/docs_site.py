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
    paths = [*_published(), "docs/site.css"]
    own = [File(str(path), str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*theme, *own])


def _entry(path, heading):
    return f"::: {path}\n    options: {{heading: {heading}, toc_label: {heading}}}"


def _returned_types():
    """Those of the package's own classes that have no public name, such as each analysis's result."""
    kinds = {getattr(getattr(ip, name), "__annotations__", {}).get("return") for name in ip.__all__}
    own = [kind for kind in kinds if isinstance(kind, type) and kind.__module__.startswith("interp_physics.")]
    return sorted((kind for kind in own if kind.__name__ not in ip.__all__), key=lambda kind: kind.__name__)


def on_page_markdown(markdown, page, **_):
    """Add each public name's docstring to the API page. The package's own table says where each is defined."""
    if page.file.src_uri != "docs/api.md":
        return markdown
    names = sorted(ip.__all__, key=str.lower)
    public = [_entry(f"interp_physics.{ip._HOME[name]}.{name}", f"ip.{name}") for name in names]
    returned = [_entry(f"{kind.__module__}.{kind.__name__}", kind.__name__) for kind in _returned_types()]
    return "\n\n".join([markdown, "## Reference", *public, "## What the functions return", *returned])
