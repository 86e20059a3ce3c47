"""What every kind of work has in common: cases, the ways of running one, and suites of them."""

import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from math import prod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = Mapping[str, Array]
Dims = tuple[int, ...]
Target = tuple[float | None, float | None]  # ratios: the geometric mean's, and the worst's

LAYOUTS = ("nhwc", "nchw", "nChw8c", "nChw16c")


@dataclass(frozen=True)
class Contender:
    """One way in which a side can do a case."""

    label: str
    run: Callable[[], object]
    results: Callable[[], Tensors]  # runs once, and returns the outputs
    # For work in another process: given seconds, and whether to warm up, the time of one call,
    # or the bytes where the case measures memory.
    time_block: Callable[[float, bool], float] | None = None


@dataclass(frozen=True)
class Case:
    """A piece of work to time. Each kind of work is a frozen subclass.

    A side's method, such as `own` or `torch`, takes the inputs and yields contenders.
    """

    name: str
    shape: Any  # hashable; its `str` is shown

    offers_other_build = False  # if not, that side is the same case's `own`, run by a guest
    precisions: ClassVar[tuple[str, ...]] = ("f32", "int16")  # that the command line may set

    @property
    def flops(self) -> int:
        """The operations of the direct algorithm; 0 where arithmetic is not the point."""
        return getattr(self.shape, "flops", 0)

    @property
    def bytes(self) -> int:
        """The size of its inputs and outputs."""
        return 4 * sum(prod(dims) for part in self.tensors() for dims in part.values())

    @property
    def reference_steps(self) -> int:
        """How many turns the Python loop in `expected` takes."""
        return 0

    @property
    def uses_pytorch(self) -> bool:
        """Whether Drupe's side imports drupe.torch, which moves it to PyTorch's threads."""
        return False

    @property
    def measures_memory(self) -> bool:
        return False

    @property
    def witness(self) -> str | None:
        """The side that vouches for the results when there is no peer; None for `expected`."""
        return None

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        """The dims of the inputs and of the outputs, by name."""
        return {}, {}

    def inputs(self) -> Tensors:
        """Seeded values, scaled so that results stay near 1."""
        inputs = {}
        for name, dims in self.tensors()[0].items():
            inputs[name] = array = self.empty(name, dims)
            _fill(array.ravel(order="K"), zlib.crc32(name.encode()))
            if "weights" in name:
                array *= np.float32(self.terms(dims) ** -0.5)
        return inputs

    def terms(self, weights_dims: Dims) -> int:
        """How many of these weights go into one sum."""
        return 1

    def empty(self, name: str, dims: Dims) -> Array:
        """An uninitialised array for a tensor."""
        return np.empty(dims, np.float32)

    def expected(self, inputs: Tensors) -> Tensors:
        """The outputs, from a reference that shares nothing with Drupe."""
        raise NotImplementedError

    def tolerance(self, output: str) -> float:
        """The error allowed, as a share of the output's largest value."""
        return 4e-3 if getattr(self, "precision", None) == "int16" else 2e-4

    def contenders(self, side: str, inputs: Tensors) -> Iterable[Contender]:
        offer = getattr(self, side, None)
        return offer(inputs) if offer else ()

    def adjusted(self, **options: Any) -> Self:
        """A copy with the command line's options, such as `batch`, `layout` and `training`.

        Each replaces the field of its name, in the case or else in its shape, if there is one.
        """
        if options.get("precision") not in self.precisions:
            options.pop("precision", None)
        case: Self = _with(self, options)
        shape = _with(self.shape, options)
        name = str(shape) if self.name == str(self.shape) else self.name
        return replace(case, name=name, shape=shape)


@dataclass(frozen=True)
class Suite:
    name: str
    about: str
    cases: Callable[[], Iterable[Case]]
    targets: Mapping[str, Target] = field(default_factory=dict)  # by peer
    seconds: float = 0.3  # to spend on each case
    in_all: bool = True  # whether `drupe bench all` runs it
    with_vnni: Target | None = None  # replaces the targets where Drupe uses that feature

    def target(self, peer: str | None, features: Collection[str]) -> Target:
        if peer is None or peer not in self.targets:
            return None, None
        return self.with_vnni if self.with_vnni and "vnni" in features else self.targets[peer]


def spelled(layout: str, axes: int) -> str:
    """A layout's tag for this many spatial axes."""
    return layout.replace("hw", "dhw"[-axes:])


def _with(record: Any, options: Mapping[str, Any]) -> Any:
    names = {known.name for known in fields(record)} if is_dataclass(record) else set()
    changes = {name: value for name, value in options.items() if name in names}
    return replace(record, **changes) if changes else record


@cache
def _noise() -> Array:
    """Random values. Their count is prime, so that their repeats line up with no axis."""
    return np.random.default_rng(0).uniform(-1, 1, 100_003).astype(np.float32)


def _fill(flat: Array, seed: int) -> None:
    """Repeats one run of noise, since drawing every value would take longer than the timing."""
    noise = np.roll(_noise(), seed)
    for start in range(0, flat.size, noise.size):
        flat[start : start + noise.size] = noise[: flat.size - start]
