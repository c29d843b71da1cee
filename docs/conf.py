"""Sphinx settings for the manual's site. `scripts/docs` builds it.

The source folder is the repository's root, so that Sphinx also checks the links to and from the
README and the changelog. The pages are plain Markdown: the sidebar is made from docs/README.md.
"""

import re
import shutil
from pathlib import Path

from sphinx import addnodes

ROOT = Path(__file__).resolve().parents[1]

project = "Sentinel"
extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["*.md", "docs/**.md", "packaging/licences.md"]
exclude_patterns = [".*", "build", "sentinel", "tests"]
myst_heading_anchors = 4
# Keep `--flag` and quotes as they are written.
smartquotes = False
# Examples mix YAML with Jinja, which the strict YAML highlighter rejects.
suppress_warnings = ["misc.highlighting_failure"]

html_theme = "furo"
html_title = "Sentinel"
html_copy_source = False
html_show_copyright = False
html_use_index = False


def toctree(pages, caption=""):
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def add_sidebar(app, docname, source):
    """Give the sidebar the index's sections. Sphinx warns of a page that the index leaves out."""
    if docname != root_doc:
        return
    source[0] += toctree(["docs/README"])
    for section in re.split(r"^## ", (ROOT / "docs/README.md").read_text(), flags=re.M)[1:]:
        listed = re.findall(r"^\| \[[^]]+\]\(([^)#]+)\.md\)", section, flags=re.M)
        pages = [str((ROOT / "docs" / page).resolve().relative_to(ROOT)) for page in listed]
        source[0] += toctree(pages, caption=section.splitlines()[0])


def unlink_folders(app, doctree):
    """Show a link to a folder of the repository as text, since the site has no page for it."""
    here = Path(doctree["source"]).parent
    for link in list(doctree.findall(addnodes.pending_xref)):
        if link["reftarget"] and (here / link["reftarget"]).is_dir():
            link.replace_self(link.children)


def add_index_html(app, error):
    """Web servers look for index.html, and the home page is README.html."""
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_sidebar)
    app.connect("doctree-read", unlink_folders)
    app.connect("build-finished", add_index_html)
