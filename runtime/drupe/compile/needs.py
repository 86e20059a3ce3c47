"""What a model's steps rule out, whichever CPU plans them."""

from collections.abc import Iterable

from drupe_gen.model import Family, Kernel

from ..program.steps import Step


class Needs:
    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps = list(steps)

    def stub_for(self, path: str, function: str) -> str | None:
        """The body that stands in for that of a function which the model has no use for."""
        is_tuning = function == "load_tuning"
        return "(void)cpu; /* a compiled model reads no tuning file */" if is_tuning else None

    def may_call(self, family: Family, kernel: Kernel) -> bool:
        return True
