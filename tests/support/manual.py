"""The examples in the README and under docs/."""

import re
import textwrap
from typing import NamedTuple

from places import ROOT

BLOCK = re.compile(r"^```(\w*)\n((?:.*\n)*?)```|(?<=\n\n)((?:    .*\n)+)", re.MULTILINE)


class Example(NamedTuple):
    page: str
    language: str
    code: str

    def __str__(self):
        return f"{self.page}: {self.code[:40].splitlines()[0]}"


# An indented block is for the shell.
EXAMPLES = [
    Example(page.stem, "sh" if indented else language, fenced or textwrap.dedent(indented))
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for language, fenced, indented in BLOCK.findall(page.read_text())
]


def examples_in(*languages):
    return [example for example in EXAMPLES if example.language in languages]


def code_with(page, text):
    (code,) = [one.code for one in EXAMPLES if one.page == page and text in one.code]
    return code


def quantized_ops():
    """Those in the table of the targets int8, int16x8 and fixed-point."""
    manual = (ROOT / "docs/targets.md").read_text()
    rows = manual.split("| Rule | Ops |")[1].split("\n\n")[0].splitlines()[2:]
    return {op for row in rows for op in re.findall(r"\b[A-Z]\w+", row.split("|")[2])}
