"""Each part of the Python package imports only those below it. Functions may import anything."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from support.programs import ROOT

RUNTIME = ROOT / "runtime"
# From the bottom up. Those on one line do not import each other.
LAYERS = (
    "_collector _fields _forks _public _wording errors",
    "_library options shapes",
    "descriptor settings",
    "_dlpack",
    "memory",
    "primitives program",
    "arrays graph",
    "_released_names model",
    "compile onnx torch",
    "bench",
    "cli",
    "__main__",
)
GRAPH_LAYERS = (
    "ir",
    "holes indexing origins parts",
    "operators",
    "evaluate",
    "passes",
    "narrow planning",
)


def statements(node):
    """The imports that run when the module does."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif isinstance(child, ast.stmt | ast.ExceptHandler) and type(child) is not ast.FunctionDef:
            yield from statements(child)


@cache
def imports():
    """Pairs of a module and one that it imports."""
    paths = {
        ".".join(path.relative_to(RUNTIME).with_suffix("").parts).removesuffix(".__init__"): path
        for path in RUNTIME.rglob("*.py")
        if "_native" not in path.parts
    }
    pairs = set()
    for module, path in paths.items():
        package = ".".join(path.parent.relative_to(RUNTIME).parts)
        for each in statements(ast.parse(path.read_text())):
            names = [alias.name for alias in each.names]
            if isinstance(each, ast.ImportFrom):
                source = resolve_name("." * each.level + (each.module or ""), package)
                names = [f"{source}.{n}" if f"{source}.{n}" in paths else source for n in names]
            pairs |= {(module, name) for name in names}
    return pairs


def parts(package):
    """Pairs of a part of the package and another that it imports."""
    depth, prefix = package.count(".") + 1, f"{package}."
    inside = [pair for pair in imports() if all(each.startswith(prefix) for each in pair)]
    pairs = {tuple(each.split(".")[depth] for each in pair) for pair in inside}
    return {(importer, imported) for importer, imported in pairs if importer != imported}


def test_no_part_imports_a_higher_one():
    for package, layers in ("drupe", LAYERS), ("drupe.graph", GRAPH_LAYERS):
        heights = {part: height for height, line in enumerate(layers) for part in line.split()}
        assert len(parts(package)) > len(layers)
        assert [(a, b) for a, b in parts(package) if heights[a] <= heights[b]] == []


def test_neither_modules_nor_folders_import_each_other_in_a_cycle():
    packages = {module.rpartition(".")[0] for module, _ in imports()} - {""}
    for pairs in imports(), *map(parts, packages):
        order = TopologicalSorter()
        for pair in pairs:
            order.add(*pair)
        order.prepare()  # raises CycleError


def test_a_model_runs_without_the_slow_imports():
    found = {
        (module, name)
        for module, name in imports()
        if module.startswith(("drupe.graph", "drupe.model", "drupe.program"))
        and (name.partition(".")[0] in ("ml_dtypes", "onnx", "torch") or "numpy_only" in name)
        and "numpy_only" not in module
    }
    assert not found
