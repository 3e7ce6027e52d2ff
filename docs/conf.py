"""Sphinx configuration. The source directory is the repository's root, so relative links also work in a checkout."""

import re
from importlib.metadata import version as get_version
from pathlib import Path

from sphinx.application import Sphinx

project = "bayesnb"
release = get_version("bayesnb")

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "models/README.md", "notebooks/*.ipynb"]
exclude_patterns = ["docs/_templates"]
# Absolute, because autosummary resolves a relative path against the source directory.
templates_path = [str(Path(__file__).parent / "_templates")]

nb_execution_mode = "off"
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]

autosummary_ignore_module_all = False
autosummary_imported_members = True  # the top-level names are lazy imports
autodoc_typehints = "none"
numpydoc_show_class_members = False
default_role = "literal"

html_theme = "furo"
html_title = f"bayesnb {release}"
html_copy_source = False
html_show_copyright = False
html_additional_pages = {"index": "redirect.html"}

DIRECTORY_PAGES = {"notebooks": "/docs/tutorials.rst", "models": "/models/README.md"}
DIRECTORY_LINK = re.compile(r"\]\((?:\.\./)?(notebooks|models)/?\)")


def rewrite_directory_links(app: Sphinx, document_name: str, source: list[str]) -> None:
    """Replace Markdown links to directories, which Sphinx cannot resolve, with links to their index pages."""
    source[0] = DIRECTORY_LINK.sub(lambda match: f"]({DIRECTORY_PAGES[match[1]]})", source[0])


def setup(app: Sphinx) -> None:
    """Register the event handlers."""
    app.connect("source-read", rewrite_directory_links)
