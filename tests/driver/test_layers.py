"""Each folder of C includes only those below it."""

import re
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
    """A file uses the headers that it includes. A source also uses those whose definitions it
    names, itself or through a header's inline function."""
    files = {}
    for path in (TEMPLATES / "ops/conv").rglob("*.[ch]*"):
        name = str(path.relative_to(TEMPLATES)).removesuffix(".j2")
        files[name] = split(name, path.read_text())
    shared = [part for parts in files.values() for part in parts if not part.is_local]
    definitions = {name: part for part in shared for name in part.names}

    def homes(words):
        for part in (definitions[word] for word in words & definitions.keys()):
            is_inline = part.path.endswith(".h")
            yield from homes(part.words - {*part.names}) if is_inline else [part.path]

    uses = {}
    for path, parts in files.items():
        uses[path] = {*re.findall(r'#include "(ops/conv/.*)"', "".join(p.text for p in parts))}
        if path.endswith(".c"):
            own = {name for part in parts for name in part.names}
            uses[path] |= {*homes({word for part in parts for word in part.words} - own)} - {path}
    assert "ops/conv/direct/nest.c" in uses["ops/conv/narrow/direct.c"]
    TopologicalSorter(uses).prepare()  # raises CycleError


def test_operations_read_the_hosts_target_only_where_they_are_created():
    """Planners are given theirs, so that they can plan for another CPU."""
    readers = [
        path
        for folder in ("gemm", "window", "ops")
        for path in (TEMPLATES / folder).rglob("*.[ch]*")
        if "this_target()" in path.read_text()
    ]
    assert sorted(path.name for path in readers) == ["forward.c", "matmul.c", "transposed.c"]
