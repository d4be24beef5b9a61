"""The docs and the lessons point at things that exist."""

import pkgutil
import re

import nbformat
import pytest

from evoke.runtime.files import bundled

ROOT = bundled("")
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("nbs/**/*.ipynb")])


def prose(path):
    if path.suffix == ".md":
        return path.read_text()
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")


def anchors(path):
    return [
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose(path))
    ]


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)\s]+)\)", prose(page))]
    assert len(links) > 100
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.is_file() and (not anchor or anchor in anchors(target)), f"{page}: {link}"


@pytest.mark.parametrize("page", ["docs/paper.md", "docs/environments.md"])
def test_named_code_exists(page):
    names = re.findall(r"`(evoke\.[\w.]+)`", prose(ROOT / page))
    assert names and all(map(pkgutil.resolve_name, names))
