"""Each folder of C includes only those below it."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter

from drupe.compile.pruning import split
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


def test_convolution_files_use_each_other_without_a_cycle():
    """A file uses the headers that it includes, and the files whose definitions it names. A header
    and the source of the same name count as one."""
    files = {}
    for path in (TEMPLATES / "ops/conv").rglob("*.[ch]*"):
        name = str(path.relative_to(TEMPLATES))
        files[name] = split(name, path.read_text())
    home = {
        name: unit(path)
        for path, parts in files.items()
        for part in parts
        for name in part.names
        if not part.is_local
    }
    uses = defaultdict(set)
    for path, parts in files.items():
        own = {name for part in parts for name in part.names}
        named = {word for part in parts if part.names for word in part.words} - own
        included = re.findall(r'#include "(ops/conv/.*)"', "".join(part.text for part in parts))
        uses[unit(path)] |= {home[word] for word in named & home.keys()} | {*map(unit, included)}
        uses[unit(path)].discard(unit(path))
    assert "ops/conv/narrow/results" in uses["ops/conv/narrow/direct"]
    TopologicalSorter(uses).prepare()  # raises CycleError


def unit(path):
    return path.partition(".")[0]
