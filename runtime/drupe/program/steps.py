"""A step is one primitive with its arguments: a record with named fields, which fusions rewrite.

A field that holds a tensor is named as the primitive's argument. Those named dst... are written.
The other fields go to the step's maker in `templates/model/makers.c`, in their order here.
"""

import math
from collections.abc import Callable
from dataclasses import field, fields
from functools import cache
from itertools import repeat
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias, get_args

from .._fields import Fields
from .dims import Number, Size
from .layouts import Axes, Shape
from .tensors import Packed, Tensor

MOST_SOURCES, MOST_TERMS, MOST_POST_OPS = 8, 32, 24
_SOURCES = ("src", *(f"src{index}" for index in range(1, MOST_SOURCES)))


class Origin(Protocol):
    """The node that a step computes, or computes a part of."""

    op: str
    name: str
    exact: bool


def enum(name: str, **options: Any) -> Any:
    """A field that names a member of one of drupe.h's enums, such as "max" for POOLING."""
    return field(metadata={"enum": name}, **options)


def reals(**options: Any) -> Any:
    """A field whose floats have 64 bits. Those of the others have 32."""
    return field(metadata={"real": True}, **options)


def _split_fields(kind: type) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """The names of the fields that hold tensors, and the others as dataclasses describe them."""
    given = [each for each in fields(kind) if each.name != "origins"]
    tensors = [each.name for each in given if {each.type, *get_args(each.type)} & {Tensor, Packed}]
    return (*tensors,), tuple(each for each in given if each.name not in tensors)


_fields_of: Callable[[type], tuple[tuple[str, ...], tuple[Any, ...]]] = cache(_split_fields)


class Operation(Fields):
    """A step or a post-op: it has tensors, and parameters."""

    def __repr__(self) -> str:
        shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self))
        return f"{type(self).__name__}({', '.join(shown)})"

    def tensors(self) -> list[tuple[str, Any]]:
        """Each with its argument's name, as often as it is used."""
        names = _fields_of(type(self))[0]
        return [(name, x) for name in names if (x := getattr(self, name)) is not None]

    def parameters(self) -> tuple[Any, ...]:
        return _fields_of(type(self))[1]

    def replace_tensors(self, new: Callable[[Tensor], Tensor]) -> None:
        for name in _fields_of(type(self))[0]:
            if isinstance(tensor := getattr(self, name), Tensor):
                setattr(self, name, new(tensor))


# Post-ops.


class PostFunction(Operation):
    kind: str = enum("ELTWISE")
    alpha: float = 0.0
    beta: float = 0.0


class PostOperand(Operation):
    """The result `kind` src, where an 8-bit src stands for (src - zero) * scale."""

    src: Tensor
    kind: str = enum("BINARY")
    scale: float = 1.0
    zero: float = 0.0


class PostSum(Operation):
    """Adds what dst held before."""


class PostDepthwise(Operation):
    weights: Packed
    bias: Tensor | None
    kernel: int
    stride: int
    before: Shape
    after: Shape


PostOp: TypeAlias = PostFunction | PostOperand | PostSum | PostDepthwise


class Step(Operation):
    KIND: ClassVar[str]  # in drupe_step_kind
    DENSE: ClassVar[tuple[str, ...]] = ()  # the arguments that must be row-major, with no gaps
    IN_PLACE: ClassVar[tuple[str, ...]] = ()  # those that dst may overwrite
    TAKES_EMPTY: ClassVar[bool] = False  # whether it may read an empty tensor and write another

    origins: list[Origin] = field(default_factory=list, kw_only=True)

    @property
    def exact(self) -> bool:
        return self.origins[-1].exact

    def arguments(self) -> dict[str, Any]:
        return dict(self.tensors())

    def written(self) -> list[Tensor]:
        return [tensor for name, tensor in self.tensors() if name.startswith("dst")]

    def read(self) -> list[Tensor]:
        """Packed weights aside."""
        return [t for name, t in self.tensors() if type(t) is Tensor and not name.startswith("dst")]

    def flops(self) -> Size:
        return 0


class Unary(Step):
    src: Tensor
    dst: Tensor

    def written(self) -> list[Tensor]:
        return [self.dst]


class Fusing(Unary):
    """A step that takes post-ops."""

    post_ops: list[PostOp] = field(default_factory=list, kw_only=True)

    def tensors(self) -> list[tuple[str, Any]]:
        found = Operation.tensors(self)
        for index, post_op in enumerate(self.post_ops):
            if type(post_op) is not PostFunction:
                found += [(f"post{index}_{name}", tensor) for name, tensor in post_op.tensors()]
        return found

    def replace_tensors(self, new: Callable[[Tensor], Tensor]) -> None:
        for record in (self, *self.post_ops):
            Operation.replace_tensors(record, new)


class Product(Fusing, kw_only=True):
    """With narrow types, `scale` and the zero points are as in drupe_narrow_options."""

    DENSE = ("bias", "scale", "src_zero_point", "src_scale", "column_sums")

    weights: Tensor | Packed
    bias: Tensor | None = None
    scale: Tensor | None = None
    src_zero_point: Tensor | None = None  # if it varies
    src_scale: Tensor | None = None  # only beside that
    column_sums: Tensor | None = None  # likewise, for weights that are one matrix
    algorithms: tuple[str, ...] = enum("ALLOW", default=())  # that the library may choose among
    src_zero: int = 0
    dst_scale: float = 1.0
    dst_zero: int = 0


class Conv(Product, kw_only=True):
    KIND = "conv"

    stride: Axes
    dilation: Axes
    before: Shape
    after: Shape

    @property
    def kernel(self) -> Shape:
        return self.weights.shape[-len(self.stride) :]

    @property
    def has_groups(self) -> bool:
        return len(self.weights.shape) > len(self.src.shape)

    def flops(self) -> Size:
        def terms(weights: Tensor | Packed, dst: Tensor) -> Size:
            return math.prod((*weights.shape, dst.shape[0], *dst.shape[2:]))

        for post_op in self.post_ops:
            if isinstance(post_op, PostDepthwise):
                return 2 * (terms(self.weights, self.src) + terms(post_op.weights, self.dst))
        return 2 * terms(self.weights, self.dst)


class ConvTranspose(Product, kw_only=True):
    KIND = "conv_transpose"

    stride: Axes
    dilation: Axes
    before: Shape
    after: Shape
    output_padding: Shape

    def flops(self) -> Size:
        return 2 * math.prod((*self.weights.shape, self.src.shape[0], *self.src.shape[2:]))


class MatMul(Product, kw_only=True):
    KIND = "matmul"

    def flops(self) -> Size:
        return 2 * math.prod(self.dst.shape) * self.src.shape[-1]


class Recurrent(Step, kw_only=True):
    DENSE = (
        *("src_layer", "src_iter", "src_iter_c", "bias", "lengths", "weights_peephole"),
        *("dst_layer", "dst_iter", "dst_iter_c"),
    )

    src_layer: Tensor
    weights_layer: Packed
    weights_iter: Packed
    dst_layer: Tensor
    bias: Tensor | None = None
    lengths: Tensor | None = None
    src_iter: Tensor | None = None
    dst_iter: Tensor | None = None
    direction: str = enum("DIRECTION")
    precision: str = enum("PRECISION", default="f32")

    def flops(self) -> Size:
        weights = math.prod(self.weights_layer.shape) + math.prod(self.weights_iter.shape)
        return 2 * weights * math.prod(self.src_layer.shape[:2])


class Lstm(Recurrent, kw_only=True):
    KIND = "lstm"

    src_iter_c: Tensor | None = None
    dst_iter_c: Tensor | None = None
    weights_peephole: Tensor | None = None
    weights_projection: Packed | None = None


class Gru(Recurrent, kw_only=True):
    KIND = "gru"

    linear_before_reset: bool


class Term(NamedTuple):
    """An elementwise function, by the library's name for it, of tensors and other terms."""

    kind: str
    operands: tuple["Term | Tensor", ...]
    alpha: float = 0.0
    beta: float = 0.0


def tensors_in(formula: Term | Tensor) -> list[Tensor]:
    if isinstance(formula, Tensor):
        return [formula]
    found = []
    for each in formula.operands:
        found += [each] if type(each) is Tensor else tensors_in(each)
    return found


def terms_in(formula: Term | Tensor) -> list[Term]:
    if isinstance(formula, Tensor):
        return []
    return [formula, *[term for each in formula.operands for term in terms_in(each)]]


def _with_tensors(formula: Term | Tensor, new: Callable[[Tensor], Tensor]) -> Term | Tensor:
    if isinstance(formula, Tensor):
        return new(formula)
    return formula._replace(operands=tuple([_with_tensors(x, new) for x in formula.operands]))


class Map(Step):
    """Works out a whole formula in one pass. One that is only a tensor converts it."""

    KIND = "map"
    IN_PLACE = _SOURCES

    formula: Any
    dst: Tensor

    def arguments(self) -> dict[str, Any]:
        sources = dict.fromkeys(tensors_in(self.formula))
        return dict(zip(_SOURCES, sources, strict=False), dst=self.dst)

    def tensors(self) -> list[tuple[str, Any]]:
        return [*zip(repeat("src"), tensors_in(self.formula)), ("dst", self.dst)]

    def read(self) -> list[Tensor]:
        return tensors_in(self.formula)

    def written(self) -> list[Tensor]:
        return [self.dst]

    def replace_tensors(self, new: Callable[[Tensor], Tensor]) -> None:
        self.formula, self.dst = _with_tensors(self.formula, new), new(self.dst)


class Normalize(Fusing, kw_only=True):
    KIND = "normalize"
    IN_PLACE = ("src",)

    scale: Tensor | None
    bias: Tensor | None
    epsilon: float
    axes: Axes = ()
    groups: int = 0  # in place of axes
    rms: bool = False


class Softmax(Unary):
    KIND = "softmax"
    IN_PLACE = ("src",)

    axis: int
    log: bool


class PostChoice(Operation):
    """`score` replaces a score where the boolean src equals `hides`."""

    src: Tensor
    hides: bool
    score: float


ScoreOp: TypeAlias = PostFunction | PostOperand | PostChoice


class Attention(Step, kw_only=True):
    """See `templates/ops/attention/attention.h`. All its tensors have the same leading dims."""

    KIND = "attention"

    query: Tensor
    key: Tensor
    value: Tensor
    dst: Tensor
    score_ops: list[ScoreOp]
    scale: float
    causal: bool = False
    causal_offset: int = 0
    zeroes_masked: bool = False
    zeroes_nans: bool = False
    precision: str = enum("PRECISION", default="f32")

    def tensors(self) -> list[tuple[str, Any]]:
        ops = enumerate(self.score_ops)
        return Operation.tensors(self) + [
            (f"post{i}_{n}", x) for i, op in ops for n, x in op.tensors()
        ]

    def replace_tensors(self, new: Callable[[Tensor], Tensor]) -> None:
        for record in (self, *self.score_ops):
            Operation.replace_tensors(record, new)

    def flops(self) -> Size:
        terms = self.key.shape[-1] + self.value.shape[-1]
        return 2 * math.prod(self.dst.shape[:-1]) * self.key.shape[-2] * terms


class Reduce(Unary):
    KIND = "reduce"
    TAKES_EMPTY = True

    kind: str = enum("REDUCTION")
    axes: Axes = ()


class Pool(Unary):
    """With no kernel it is adaptive."""

    KIND = "pool"

    kind: str = enum("POOLING")
    kernel: Shape = ()
    stride: Axes = ()
    dilation: Axes = ()
    before: Shape = ()
    after: Shape = ()
    ceil_mode: bool = False
    count_padding: bool = False


class Resize(Unary):
    KIND = "resize"

    kind: str = enum("RESIZE")
    coordinates: str = enum("COORDINATES")
    rounding: str = enum("ROUNDING")
    scales: tuple[Number, ...] = reals()
    cubic_coefficient: float = 0.0
    antialias: bool = False
    exclude_outside: bool = False

    @property
    def is_filtered(self) -> bool:
        return self.kind == "cubic" or self.antialias


class GridSample(Unary):
    """src1 is the grid."""

    KIND = "grid_sample"

    src1: Tensor
    kind: str = enum("RESIZE")
    outside: str = enum("OUTSIDE")
    align_corners: bool = False


class RoiAlign(Unary):
    """src1 holds the regions."""

    KIND = "roi_align"

    src1: Tensor
    indices: Tensor
    kind: str = enum("POOLING")
    sampling_ratio: int = 0
    spatial_scale: float = 1.0
    aligned: bool = True


class Pad(Unary):
    KIND = "pad"

    mode: str = enum("PAD")
    before: Shape = ()
    after: Shape = ()
    value: float = reals(default=0.0)


class Copy(Unary):
    KIND = "copy"

    is_final: bool = False  # whether nothing else writes those elements of dst

    def parameters(self) -> tuple[Any, ...]:
        return ()


class Cast(Unary):
    """To or from integers. A float loses its fraction, and an integer wraps."""

    KIND = "cast"


class DynamicQuantize(Step):
    KIND = "dynamic_quantize"
    DENSE = ("src", "dst")
    TAKES_EMPTY = True

    src: Tensor
    dst: Tensor
    dst_scale: Tensor
    dst_zero_point: Tensor


class Gather(Unary):
    KIND = "gather"

    indices: Tensor
    axis: int


class Lookup(Unary):
    """See drupe_lookup_create. src1 holds the indices."""

    KIND = "lookup"
    TAKES_EMPTY = True

    src1: Tensor
    follows: Axes
    scatter: bool
    kind: str = enum("SCATTER", default="replace")


class TopK(Step):
    KIND = "top_k"

    src: Tensor
    dst: Tensor
    dst_indices: Tensor
    axis: int
    smallest: bool


class Suppression(Step):
    """See drupe_suppression_options. src1 holds the scores, and the next three the limits."""

    KIND = "suppression"
    DENSE = ("src1",)
    TAKES_EMPTY = True

    src: Tensor
    dst: Tensor
    dst_count: Tensor
    max_per_class: Size
    centered: bool
    src1: Tensor
    src2: Tensor | None = None
    src3: Tensor | None = None
    src4: Tensor | None = None


class NonZero(Step):
    KIND = "nonzero"
    TAKES_EMPTY = True

    src: Tensor
    dst: Tensor
    dst_count: Tensor


class Integers(Unary):
    KIND = "integers"

    src1: Tensor
    kind: str = enum("INTEGER")


class Select(Unary):
    """dst = src1 where src, and else src2."""

    KIND = "select"

    src1: Tensor
    src2: Tensor


class Range(Unary):
    """dst[i] = src + i * src1."""

    KIND = "range"

    src1: Tensor


class RunningSum(Unary):
    KIND = "running_sum"

    axis: int
    kind: str = enum("REDUCTION", default="sum")  # or, of integers, "max" or "min"
    exclusive: bool = False
    reverse: bool = False


class Dft(Unary):
    KIND = "dft"
    TAKES_EMPTY = True

    axis: int
    length: Size
    inverse: bool
    onesided: bool


class Stft(Unary):
    KIND = "stft"
    DENSE = ("weights",)

    weights: Tensor | None  # the window
    length: Size
    hop: Size
    onesided: bool


class Random(Step):
    KIND = "random"
    DENSE = ("dst",)

    state: Tensor
    dst: Tensor
    kind: str = enum("DISTRIBUTION")
    alpha: float = 0.0
    beta: float = 1.0


class Translate(Unary):
    """dst = src1[src], for bytes."""

    KIND = "translate"
    DENSE = ("src", "src1", "dst")
    IN_PLACE = ("src",)

    src1: Tensor
