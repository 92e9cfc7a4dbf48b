"""MkDocs's hooks. The site has the repository's own layout, so that one link works in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files

import interp_physics as ip

ROOT = Path(__file__).resolve().parents[1]
_PUBLISHED = ["README.md", "CHANGELOG.md", "LICENSE", "CITATION.cff", "docs/**/*.*", "examples/*.*", "analyses/*.py"]


def on_files(files, config):
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT) for pattern in _PUBLISHED for path in sorted(ROOT.glob(pattern))]
    return Files([*theme, *(File(str(path), str(ROOT), config.site_dir, config.use_directory_urls) for path in paths)])


def on_page_markdown(markdown, page, **_):
    """Add each public name's docstring to the API page. The package's own table says where each is defined."""
    if page.file.src_uri != "docs/api.md":
        return markdown
    entries = [
        f"::: interp_physics.{ip._HOME[name]}.{name}\n    options: {{heading: ip.{name}, toc_label: {name}}}"
        for name in sorted(ip.__all__, key=str.lower)
    ]
    return "\n\n".join([markdown, "## Reference", *entries])
