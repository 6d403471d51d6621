"""The site is built from the repository's root, so that links work in the plain files too."""

import html
import shutil
from pathlib import Path

import nbformat

import cvxnorms

project, version = "cvxnorms", cvxnorms.__version__
release, html_title = version, f"cvxnorms {version}"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*", "notebooks/*.ipynb"]
exclude_patterns = [".*", "build"]
SIDEBAR = {
    "Start": ["tutorial", "choosing", "notebooks"],
    "Guides": ["modelling", "paths", "sparse_factors", "verifying", "extending"],
    "Background": ["certified", "formulations", "benchmarks", "architecture"],
    "Reference": ["api", "reference", "../CHANGELOG"],
}

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the notebooks hold the outputs of their full runs
default_role = "code"
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]

html_theme = "furo"
html_show_copyright = False
html_static_path, html_css_files = ["site.css"], ["site.css"]


def toctree(pages, caption=""):
    return f"\n\n```{{toctree}}\n:hidden:\n{caption}\n" + "\n".join(pages) + "\n```\n"


def card(path):
    """A link to a notebook, with its title and the picture of its cell tagged "thumbnail"."""
    cells = nbformat.read(path, 4).cells
    title = html.escape(cells[0].source.splitlines()[0].removeprefix("# "))
    (cell,) = (cell for cell in cells if "thumbnail" in cell.metadata.get("tags", ()))
    (picture,) = (
        out.data["image/png"] for out in cell.outputs if "image/png" in out.get("data", ())
    )
    image = f'<img alt="" src="data:image/png;base64,{picture.strip()}">'
    return f'<a href="../notebooks/{path.stem}.html">{image}{title}</a>'


def add_navigation(app, name, source):
    """What only the site has, so that the pages hold no markup for it."""
    if name == root_doc:
        for caption, pages in SIDEBAR.items():
            source[0] += toctree([f"docs/{page}" for page in pages], f":caption: {caption}\n")
    elif name == "docs/notebooks":
        paths = sorted(Path(app.srcdir, "notebooks").glob("*.ipynb"))
        gallery = f'<div class="gallery">{"".join(map(card, paths))}</div>'
        source[0] = source[0].replace("<!-- gallery -->", gallery)
        source[0] += toctree(f"../notebooks/{path.stem}" for path in paths)


def escape_bars(app, what, name, value, options, lines):
    """In a docstring |x| is an absolute value, and not a substitution."""
    lines[:] = [s if ">>>" in s or ":math:" in s else s.replace("|", "\\|") for s in lines]


def is_bare_field(app, what, name, value, skip, options):
    """A named tuple's fields are described with their class."""
    return skip or str(value.__doc__).startswith("Alias for field number")


def add_index(app, error):
    if not error and app.builder.name == "html":
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", escape_bars)
    app.connect("autodoc-skip-member", is_bare_field)
    app.connect("build-finished", add_index)
