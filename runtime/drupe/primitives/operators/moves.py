"""Operators that only move elements."""

from collections.abc import Sequence
from numbers import Integral

from ..._library import lib
from ..._public import public
from ...descriptor import MemoryDesc
from ...errors import InvalidArgument
from ...options import integer, is_sequence, padding_pairs, real
from ..arguments import create_operator, handle, int64_array, member
from ..primitive import Primitive


@public
class Pad(Primitive):
    """Pads by "constant", "reflect", "edge" or "wrap", as NumPy does.

    `padding` has an int or a (before, after) pair for every axis. A negative amount crops.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        padding: Sequence[int | Sequence[int]],
        mode: str = "constant",
        *,
        value: float = 0.0,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        handle(src_md, "src_md")
        if not is_sequence(padding) or len(padding) != src_md.ndims:
            raise InvalidArgument(f"padding needs an entry for each of src's {src_md.ndims} axes")
        before, after = zip(*padding_pairs(padding, src_md.ndims), strict=True)
        is_int64 = src_md.dtype == "i64" and isinstance(value, Integral)
        if is_int64 and abs(int(value)) < 2**63 - 1 and int(real(value, "value")) != int(value):
            raise InvalidArgument(f"value is {value}, which a float64 cannot hold exactly")
        created = create_operator(
            lib.drupe_pad_create,
            "drupe_pad_options",
            src_md,
            dst_md,
            mode=member("drupe_pad", mode, "Pad", "mode"),
            before=int64_array(before),
            after=int64_array(after),
            value=real(value, "value"),
        )
        super().__init__(created)


@public
class Gather(Primitive):
    """As `np.take(src, indices, axis)`. An index out of range is refused before dst is written."""

    def __init__(
        self,
        src_md: MemoryDesc,
        indices_md: MemoryDesc,
        axis: int = 0,
        *,
        dst_md: MemoryDesc | None = None,
    ) -> None:
        fields = {"axis": integer(axis, "axis"), "indices": handle(indices_md, "indices_md")}
        super().__init__(
            create_operator(
                lib.drupe_gather_create, "drupe_gather_options", src_md, dst_md, **fields
            )
        )


@public
class Scatter(Primitive):
    """Combines the updates, `src`, with what `dst` holds where the indices, `src1`, say.

    With an axis it is ONNX's ScatterElements, and with None its ScatterND. `kind` is "replace",
    "add", "mul", "min" or "max". An index out of range is refused before dst is written.
    """

    def __init__(
        self,
        src_md: MemoryDesc,
        indices_md: MemoryDesc,
        dst_md: MemoryDesc,
        axis: int | None = None,
        kind: str = "replace",
    ) -> None:
        created = create_operator(
            lib.drupe_scatter_create,
            "drupe_scatter_options",
            src_md,
            dst_md,
            indices=handle(indices_md, "indices_md"),
            kind=member("drupe_scatter", kind, "Scatter"),
            by_coordinates=axis is None,
            axis=0 if axis is None else integer(axis, "axis"),
        )
        super().__init__(created)
