"""Each folder of C includes only those below it."""

import re
from graphlib import TopologicalSorter

from support.programs import ROOT

TEMPLATES = ROOT / "templates"
ORDER = (
    "base",
    "target",
    "threads",
    "tensor",
    "primitive",
    "gemm",
    "epilogue",
    "window",
    "ops",
    "twins",
    "model",
    "compiled",
)


def includes():
    for path in TEMPLATES.rglob("*.[ch]*"):
        source = path.relative_to(TEMPLATES)
        if source.parts[0] != "include":
            for header in re.findall(r'^#include "(\w+/.*)"', path.read_text(), re.M):
                yield source.parts, tuple(header.split("/"))


def test_no_folder_includes_a_later_one():
    found = list(includes())
    assert len(found) > 100
    assert [pair for pair in found if ORDER.index(pair[1][0]) > ORDER.index(pair[0][0])] == []


def test_operations_include_each_other_without_a_cycle():
    graph = TopologicalSorter()
    for source, header in includes():
        if source[0] == header[0] == "ops" and source[1] != header[1]:
            graph.add(source[1], header[1])
    graph.prepare()  # raises CycleError
