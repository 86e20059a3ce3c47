"""Which steps read and write each buffer."""

from collections import defaultdict
from collections.abc import Collection

from ..steps import Origin, Step
from ..tensors import Buffer, Tensor


class Uses:
    """A step is listed once for each tensor of the buffer that it has."""

    def __init__(self, steps: list[Step], apart: Collection[Origin]) -> None:
        self.readers: dict[Buffer, list[Step]] = defaultdict(list)
        self.writers: dict[Buffer, list[Step]] = defaultdict(list)
        self._apart = apart
        for step in steps:
            for name, tensor in step.tensors():
                if type(tensor) is Tensor:
                    side = self.writers if name.startswith("dst") else self.readers
                    side[tensor.buffer].append(step)

    def may_rewrite(self, step: Step) -> bool:
        return not (self._apart and any(origin in self._apart for origin in step.origins))

    def source(self, tensor: Tensor) -> Step | None:
        """The step whose only result is this tensor, if the tensor has just one reader.

        The tensor may be a transpose or a reshape of what the step writes.
        """
        buffer = tensor.buffer
        if (
            buffer.home != "arena"
            or buffer.is_shared
            or not len(self.readers[buffer]) == len(self.writers[buffer]) == 1
        ):
            return None
        (step,) = self.writers[buffer]
        written = step.written()
        is_whole = len(written) == 1 and not any(x.lineage()[-1].parent for x in (tensor, *written))
        return step if is_whole and self.may_rewrite(step) else None


def needed(steps: list[Step]) -> list[Step]:
    """The steps, less those whose results nothing reads."""
    read: set[Buffer] = set()
    kept = []
    for step in reversed(steps):
        for tensor in step.written():
            if tensor.buffer in read or tensor.buffer.home != "arena":
                read.update([each.buffer for each in step.read()])
                kept.append(step)
                break
    return kept[::-1]
