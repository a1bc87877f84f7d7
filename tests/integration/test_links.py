"""The links of the README, the changelog and the manual."""

import re
from collections import Counter
from pathlib import Path

import pytest
from manual import BLOCK
from places import ROOT

README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/*.md"))


def prose_of(page: Path) -> str:
    return BLOCK.sub("", page.read_text())


def links_of(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each link within the project."""
    without_code = re.sub(r"`[^`]*`", "", prose_of(page))
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", without_code)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them: without punctuation, and with a number where a heading repeats."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)
    return {*counts, *(f"{name}-{i}" for name, n in counts.items() for i in range(1, n))}


def broken_links(page: Path) -> list[str]:
    return [
        f"{path.name}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Can I `ship` it?\n\n```sh\n# Comment\n```\n\n"
        "[a](#can-i-ship-it) [b](page.md#comment) [c](gone.md) `d[0](x)` [e](page.md)\n"
    )
    assert broken_links(page) == ["page.md#comment", "gone.md#"]


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *MANUAL], ids=lambda p: p.name)
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_the_readme_leads_to_every_page():
    assert set(MANUAL) - {path for path, _ in links_of(README)} == set()
