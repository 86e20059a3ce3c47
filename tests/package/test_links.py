"""Every link in the manual, and every mention of one of its pages in the sources, resolves."""

import re

import pytest

from support.programs import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCES = (".github", "benchmarks", "examples", "gen", "runtime", "scripts", "templates", "tests")
TEXT = {"", ".c", ".cmake", ".cpp", ".h", ".j2", ".py", ".toml", ".txt", ".yml"}


def without_code_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def anchors(page):
    """Those that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.*)", without_code_blocks(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(target, page):
    name, _, anchor = target.partition("#")
    path = page.parent / name if name else page
    return path.exists() and (not anchor or anchor in anchors(path))


def links(page):
    prose = re.sub(r"`[^`]*`", "", without_code_blocks(page))
    return re.findall(r"\]\((?!https?:)([^)]+)", prose)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_their_anchors_exist(page):
    assert [target for target in links(page) if not resolves(target, page)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / target.partition("#")[0] for target in links(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_pages_that_the_sources_name_exist():
    files = [path for folder in SOURCES for path in (ROOT / folder).rglob("*") if path.is_file()]
    named = [
        (target, path)
        for path in (*files, ROOT / "pyproject.toml")
        if path.suffix in TEXT and "_native" not in path.parts
        for target in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text(errors="replace"))
    ]
    assert named
    assert [each for each in named if not resolves(each[0], ROOT / "README.md")] == []
