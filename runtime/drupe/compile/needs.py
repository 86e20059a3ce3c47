"""What a model's steps allow, whichever CPU and sizes they are bound for.

Nothing here guesses a planner's choice: a planner takes only what its step allows. The driver
refuses to create a step that needs more than was kept: see `templates/base/left_out.h`.
"""

from collections.abc import Iterable, Iterator

from drupe_gen.api import REDUCTION
from drupe_gen.dtypes import DTYPES
from drupe_gen.families.convert import SOURCES, TARGETS
from drupe_gen.families.gemm import MAX_VECTORS
from drupe_gen.model import Family, Kernel

from ..program.algorithms import ALGORITHMS
from ..program.dims import Size, bounds, same
from ..program.dtypes import LIBRARY_NAMES
from ..program.steps import (
    Attention,
    Conv,
    ConvTranspose,
    Fusing,
    Map,
    MatMul,
    PostDepthwise,
    PostFunction,
    Product,
    Recurrent,
    Reduce,
    Resize,
    Softmax,
    Step,
    terms_in,
)

_OPTIONAL_WEIGHTS = ("i32", "i8", "bf16", "f16")
_STORES = {"u8": "bytes", "i8": "bytes", "bf16": "bf16"}  # of `finish`, where it is not "words"
_INTEGER_GEMMS = ("u8_gemm", "i16_gemm")
_WIDE_TILE_ROWS = 6


class Needs:
    def __init__(self, steps: Iterable[Step]) -> None:
        steps = list(steps)
        products = [step for step in steps if isinstance(step, Product)]
        tensors = [(name, LIBRARY_NAMES[x.dtype]) for step in steps for name, x in step.tensors()]
        allowed = {name for step in products for name in step.algorithms}
        allowed |= {step.precision for step in steps if isinstance(step, Recurrent | Attention)}
        weights = {dtype for name, dtype in tensors if "weights" in name}
        reductions = {step.kind for step in steps if isinstance(step, Reduce)}
        functions = {kind for step in steps for kind in _functions(step)}
        self.algorithms_left_out = [name for name in ALGORITHMS if name not in allowed]
        self.weights_left_out = [name for name in _OPTIONAL_WEIGHTS if name not in weights]

        # Whether to keep the code under each `#ifndef WITHOUT_...` of the driver.
        self.switches = {
            **{name.upper(): name in allowed for name in ALGORITHMS},
            **{name.upper(): name in weights for name in _OPTIONAL_WEIGHTS},
            **{f"REDUCTION_{kind.upper()}": kind in reductions for kind in REDUCTION.members},
            **{kind.upper(): kind in functions for kind in ("swish", "pow")},
            "LOG_SOFTMAX": any(step.log for step in steps if isinstance(step, Softmax)),
            "WINOGRAD": not allowed.isdisjoint(("squares", "lines")),
            "POST_DEPTHWISE": any(type(op) is PostDepthwise for p in products for op in p.post_ops),
            "FILTERED_RESIZE": any(type(step) is Resize and step.is_filtered for step in steps),
            "TUNING": False,
            "EXPLAIN": False,
        }
        self._forms = {"f32", *(dtype for _, dtype in tensors)}
        self._forms |= {"i16", "shifted"} if "i8" in weights else set()
        self._strips = [each for step in products for each in _strips(step)]
        self._resizes = any(isinstance(step, Resize) for step in steps)
        self._stores = {"words", *(_STORES.get(str(LIBRARY_NAMES[p.dst.dtype])) for p in products)}
        self._integer_columns = [_columns(p) for p in products if p.weights.dtype.itemsize == 1]
        self._float_columns = [
            bounds(_columns(p)) for p in products if p.weights.dtype.itemsize == 4
        ]
        # In a quantised transformer, f32 is left with attention, which is a small part of the work.
        self._is_mostly_integer = bool(self._integer_columns) and all(
            isinstance(p, MatMul) for p in products
        )

    def may_call(self, family: Family, kernel: Kernel) -> bool:
        """Whether the model may call this kernel. A family that is not listed here keeps all."""
        index = dict(zip(family.table, kernel.index, strict=True))
        if family.name == "convert":  # the driver converts in C where there is no kernel
            return self._forms.issuperset((SOURCES[index["from"]], TARGETS[index["to"]]))
        if family.name == "f32_depthwise":  # a planner takes strips only if it finds the kernel
            return any(
                index["taps"] in taps
                and not (index["masked"] and same(groups % kernel.isa.lanes, 0))
                for taps, groups in self._strips
            )
        if family.name == "bf16_depthwise":
            return any(index["taps"] in taps for taps, _ in self._strips)
        if family.name == "f32_thin_gemm":  # without it, f32_gemm does the work
            least, most = (9, 16) if index["wide"] else (1, 8)
            return any(low <= most and high >= least for low, high in self._float_columns)
        if family.name == "f32_resample":  # Gather uses the kernels of one tap
            return self._resizes or index["taps"] == 1
        if family.name == "f32_row_exp":
            return kernel.options["kind"] != "weigh" or self.switches["INT16"]
        if family.name == "u8_byte_gemm":  # without it, `finish` does the work
            return "bytes" in self._stores
        if family.name == "bf16_rounding_gemm":
            return "bf16" in self._stores
        if family.name == "finish":
            return str(kernel.options["store"]).removesuffix("_natively") in self._stores
        if family.name in _INTEGER_GEMMS and index["rows"] > _WIDE_TILE_ROWS:
            # Taller tiles are for a narrow last panel. A GEMM takes the tallest that there is.
            slab = MAX_VECTORS * kernel.isa.lanes
            return not all(same(columns % slab, 0) for columns in self._integer_columns)
        if family.name == "f32_gemm" and index["rows"] > _WIDE_TILE_ROWS:
            return not self._is_mostly_integer
        return "dtype" not in index or DTYPES[index["dtype"]].name not in self.weights_left_out


def _functions(step: Step) -> list[str]:
    """The kinds of elementwise function that the step applies."""
    if isinstance(step, Map):
        return [term.kind for term in terms_in(step.formula)]
    post_ops = step.post_ops if isinstance(step, Fusing) else ()
    return [each.kind for each in post_ops if isinstance(each, PostFunction)]


def _columns(step: Product) -> Size:
    """The columns of each of the step's weight matrices."""
    if isinstance(step, MatMul):
        return step.dst.shape[-1]
    has_groups = len(step.weights.shape) > len(step.src.shape)
    return step.dst.shape[1] // (step.weights.shape[0] if has_groups else 1)


def _strips(step: Product) -> Iterator[tuple[range, Size]]:
    """For each depthwise convolution in the step: the possible taps in a row, and the channels."""
    for post_op in step.post_ops:
        if isinstance(post_op, PostDepthwise):
            yield range(post_op.kernel, post_op.kernel + 1), post_op.weights.shape[0]
    has_strips = "strips" in step.algorithms or "narrow_depthwise" in step.algorithms
    if has_strips and isinstance(step, Conv | ConvTranspose):
        for least, most in map(bounds, step.weights.shape[-len(step.stride) :]):
            # A transposed stride deals the taps out among phases.
            yield (
                range(1 if isinstance(step, ConvTranspose) else least, most + 1),
                step.weights.shape[0],
            )
