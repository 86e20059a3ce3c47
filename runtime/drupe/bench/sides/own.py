"""Drupe's side."""

from collections.abc import Mapping, Sequence

import drupe

from ...primitives.primitive import Primitive
from ..cases import Case, Contender, Tensors


def prepare(threads: int) -> str:
    drupe.set_num_threads(threads)
    return drupe.__version__


def bound(
    case: Case,
    inputs: Tensors,
    primitives: Sequence[Primitive],
    names: Mapping[str, str] | None = None,
    memories: dict[str, drupe.Memory] | None = None,
) -> Contender:
    """Runs primitives in turn. An argument takes the tensor of its own name, or that in `names`.

    Tensors that are not yet in `memories` are added to it.
    """
    tensors, runs = {} if memories is None else memories, []
    for primitive in primitives:
        args = {}
        for arg in primitive.args:
            name = (names or {}).get(arg, arg)
            if name == "lengths":
                continue
            if name not in tensors:
                tensors[name] = drupe.Memory(primitive.query_md(arg))
                if name in inputs:
                    drupe.reorder(inputs[name], tensors[name])
            args[arg] = tensors[name]
        runs.append(primitive.bind(**args))

    def run_all() -> None:
        for run in runs:
            run()

    def results() -> Tensors:
        run_all()
        return {name: tensors[name].numpy() for name in case.tensors()[1]}

    return Contender(primitives[0].impl, runs[0] if len(runs) == 1 else run_all, results)
