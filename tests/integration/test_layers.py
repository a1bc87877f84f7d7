"""Includes point one way, as docs/architecture.md says."""

import re
from collections import Counter
from graphlib import TopologicalSorter

from places import ROOT

MAY_USE = {
    "solver": {"solver"},
    "proto": {"proto", "solver"},
    "server": {"server", "proto", "solver"},
    "client": {"client", "proto", "solver"},
}


def includes():
    """Pairs of a file and one that it includes."""
    for top in MAY_USE:
        for file in (ROOT / top).rglob("*.[ch]"):
            for name in re.findall(r'^#include "(.+/.+)"', file.read_text(), re.MULTILINE):
                yield file.relative_to(ROOT), (ROOT / name).relative_to(ROOT)


def test_a_top_folder_uses_only_those_below_it():
    pairs = list(includes())
    assert len(pairs) > 500
    assert [(a, b) for a, b in pairs if b.parts[0] not in MAY_USE[a.parts[0]]] == []


def test_no_folders_include_each_other_in_a_circle():
    folders = TopologicalSorter()
    for file, included in includes():
        # The public headers are one header once they are installed.
        if file.parent != included.parent and included.name != "public.h":
            folders.add(str(file.parent), str(included.parent))
    order = list(folders.static_order())
    assert order.index("server/store") < order.index("server/runs") < order.index("server")


def test_no_modules_include_each_other_in_a_circle():
    modules = TopologicalSorter()
    exempt = "server/store/backend.h"  # the private half of the store's header
    for file, included in includes():
        if not str(file).startswith(exempt) and file.with_suffix("") != included.with_suffix(""):
            modules.add(str(file.with_suffix("")), str(included.with_suffix("")))
    order = list(modules.static_order())
    assert order.index("client/lib/queue") < order.index("client/lib/sender")


def test_only_the_passes_know_the_passes():
    inside = [(a, b) for a, b in includes() if b.parts[:2] == ("solver", "passes")]
    assert len(inside) > 100
    assert [(a, b) for a, b in inside if a.parts[:2] != ("solver", "passes")] == []


def test_no_two_structs_share_a_tag():
    tags = Counter(
        tag
        for top in MAY_USE
        for file in (ROOT / top).rglob("*.[ch]")
        for tag in re.findall(r"^(?:struct|enum) (cal_\w+) \{", file.read_text(), re.MULTILINE)
    )
    assert [tag for tag, n in tags.items() if n > 1] == []
