"""Sphinx's settings for `make docs`, which builds the manual from these pages and the README."""

import re
import shutil

import restride

project = "restride"
release = restride.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
html_copy_source = False
nitpicky = True

# The source folder is the repository's root, so links work on the site as they do in a clone.
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "docs/*.md"]
exclude_patterns = [".*", "build"]

myst_heading_anchors = 4
default_role = "code"  # Docstrings mark code with single backticks, as Markdown does.
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_typehints = "none"  # They are in the stubs, and name private aliases.
add_module_names = False


def list_pages(app, name, source):
    """The README's links set the order of the pages. A page that it leaves out fails the build."""
    if name == root_doc:
        manual = source[0].partition("\n## Manual\n")[2]
        pages = dict.fromkeys(re.findall(r"\]\(([\w/-]+)\.md\)", manual))
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", *pages, "```"])


def add_index(app, error):
    if error is None:
        shutil.copyfile(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", list_pages)
    app.connect("build-finished", add_index)
