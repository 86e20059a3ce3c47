"""A model as users see it: named inputs, checked, and named outputs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .._collector import collector_paused
from .._public import public
from ..errors import InvalidArgument, Unsupported
from ..graph.ir import Dim, Graph, Value
from ..memory import as_array
from .engine import Engine
from .fallbacks import FallbackWatch
from .options import Options
from .recipe import Recipe
from .report import Event, Profile, explanation

_MOST_PARTS = 64


class Port(NamedTuple):
    """An input or an output. A dim that varies is a name or None, and so is what is not known."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[Dim, ...] | None

    @classmethod
    def of(cls, value: Value) -> "Port":
        return cls(value.name, value.dtype, value.shape)

    def accept(self, given: Any) -> Any:
        """What was given for this input, as an array."""
        if self.dtype is None:  # not a tensor
            return given
        if isinstance(given, np.ndarray | np.generic):
            array = np.asarray(given)
        elif isinstance(given, bool | int | float | str | list | tuple):
            array = self._from_python(given)
        elif hasattr(given, "__dlpack__"):
            array = as_array(given, f"input {self.name!r}")
        else:
            raise InvalidArgument(
                f"input {self.name!r} must be an array, not {type(given).__name__}"
            )
        if array.dtype != self.dtype and not {array.dtype.kind, self.dtype.kind} <= set("OUS"):
            raise InvalidArgument(
                f"input {self.name!r} has dtype {array.dtype}, but the model takes {self.dtype}; "
                f"convert it with .astype('{self.dtype}')"
            )
        if self.shape is not None and not _fits(array.shape, self.shape):
            raise InvalidArgument(
                f"input {self.name!r} has shape {array.shape}, but the model takes {self.shape}"
            )
        return array

    def _from_python(self, given: Any) -> Any:
        assert self.dtype is not None
        try:
            found = np.asarray(given)
            if found.size and found.dtype.kind not in "biu" and self.dtype.kind in "biu":
                return found  # to be refused, not rounded
            return np.asarray(given, self.dtype)
        except (OverflowError, TypeError, ValueError) as error:
            raise InvalidArgument(
                f"input {self.name!r} cannot be made an array of {self.dtype}: {error}"
            ) from None


def _fits(shape: tuple[int, ...], declared: tuple[Dim, ...]) -> bool:
    return len(shape) == len(declared) and all(
        size == dim or not isinstance(dim, int) or dim < 0
        for size, dim in zip(shape, declared, strict=True)
    )


class _Pattern(NamedTuple):
    """A quick test that an array is right for a port as it is: `pick` takes the fixed dims."""

    dtype: np.dtype[Any] | None
    rank: int | None
    pick: Callable[[tuple[Dim, ...]], Any]
    fixed: Any

    @classmethod
    def of(cls, port: Port) -> "_Pattern":
        shape = port.shape or ()
        axes = [axis for axis, dim in enumerate(shape) if isinstance(dim, int) and dim >= 0]
        pick = itemgetter(*axes) if axes else len
        return cls(port.dtype, None if port.shape is None else len(shape), pick, pick(shape))


class Route:
    """How to answer the calls that give certain inputs, and ask for certain outputs."""

    def __init__(self, engine: Engine, inputs: list[Port], outputs: list[str]) -> None:
        self.engine, self.inputs, self.outputs = engine, inputs, outputs
        self._patterns = [*map(_Pattern.of, inputs)]

    def checked(
        self, given: list[Any], accept: Callable[[Port, Any], Any] = Port.accept
    ) -> list[Any]:
        """The inputs as arrays. `accept` converts or refuses any that fails the quick test."""
        for index, (dtype, rank, pick, fixed) in enumerate(self._patterns):
            x = given[index]
            if not (
                type(x) is np.ndarray
                and x.dtype is dtype
                and x.ndim == rank
                and pick(x.shape) == fixed
            ):
                given[index] = accept(self.inputs[index], x)
        return given

    def run(self, arrays: list[Any]) -> dict[str, Any]:
        return dict(zip(self.outputs, self.engine.run(arrays)))  # noqa: B905

    def part(self, names: Collection[str]) -> "Route":
        indices = [index for index, name in enumerate(self.outputs) if name in names]
        if len(indices) == len(self.outputs) or not isinstance(self.engine, Engine):
            return self  # a compiled model computes all
        engine = self.engine.part(indices)
        pairs = zip(self.inputs, self.engine.inputs, strict=True)
        inputs = [port for port, value in pairs if value in engine.inputs]
        return Route(engine, inputs, [self.outputs[index] for index in indices])


@public
class Model:
    """A network, ready to run on inputs of any shapes that it allows, from many threads at once.

    `drupe.load` makes one. `without` names passes to leave out.
    """

    calibration: Any = None  # of an int8 model: its `save` writes a file that `load` takes
    layer_errors: Any = None  # what calibration found, if there was one
    recipe: Recipe | None = None  # of one that was loaded
    about: Any = None  # an ONNX file's metadata

    def __init__(
        self,
        graph: Graph,
        *,
        algorithm: str = "auto",
        without: Iterable[str] = (),
        precision: str = "f32",
    ):
        inputs = [Port.of(value) for value in graph.inputs if value.data is None]
        outputs = [*map(Port.of, graph.outputs)]
        options = Options(
            algorithm,
            frozenset(without),
            has_parts=True,
            watch=FallbackWatch(),
            precision=precision,
        )
        with collector_paused():
            self._set_engine(Engine(_with_inputs(graph, inputs), options), inputs, outputs)
        self.optional_inputs = [Port.of(value) for value in graph.inputs if value.data is not None]
        # Defaults are constants, which passes fold. A call that gives one needs another engine.
        self._graph = graph.copy() if self.optional_inputs else None
        self._overriding: Route | None = None

    @classmethod
    def of_engine(cls, engine: Any, inputs: list[Port], outputs: list[Port]) -> "Model":
        """A model around any object that has an Engine's `run` and `trace`."""
        model = cls.__new__(cls)
        model._set_engine(engine, inputs, outputs)
        model.optional_inputs = []
        return model

    def _set_engine(self, engine: Engine, inputs: list[Port], outputs: list[Port]) -> None:
        self.engine, self.inputs, self.outputs = engine, inputs, outputs
        self._whole = Route(engine, inputs, [port.name for port in outputs])
        self._parts: dict[tuple[Route, frozenset[str]], Route] = {}
        self.ignore([], [port.name for port in inputs])

    def ignore(self, unused: list[Port], positions: list[str]) -> None:
        """Lets calls give inputs that no output needs. `positions` names all inputs, in order."""
        self.unused_inputs, self._positions = unused, positions
        self._input_names = {port.name for port in self.inputs + unused}

    def run(self, inputs: Mapping[str, Any], names: Sequence[str] | None = None) -> dict[str, Any]:
        """The outputs by name: all, in the model's order, or those that `names` lists.

        Only what those need is computed, and only the inputs that they need must be given.
        """
        names = names if names is None or isinstance(names, str) else [*names]
        route, given = self.route(inputs, names)
        outputs = route.run(route.checked(given))
        return outputs if names is None else {name: outputs[name] for name in names}

    def __call__(self, *inputs: Any) -> Any:
        """Takes the inputs by position. Returns the output, or a tuple if there are several."""
        if len(self.inputs) != len(inputs) == len(self._positions):
            by_name = dict(zip(self._positions, inputs, strict=True))
            inputs = tuple([by_name[port.name] for port in self.inputs])
        if len(inputs) != len(self.inputs):
            raise InvalidArgument(
                f"the model takes {len(self.inputs)} input(s), {_listed(self.inputs)}, "
                f"but was given {len(inputs)}"
            )
        outputs = self.engine.run(self._whole.checked(list(inputs)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def fallbacks(self, inputs: Mapping[str, Any], names: Sequence[str] | None = None) -> list[str]:
        """The operators that compute on activations outside Drupe's library, for these inputs."""
        outside = [event for event in self._trace(inputs, names) if event.reason is not None]
        return list(dict.fromkeys(op for event in outside for op in event.ops))

    def explain(self, inputs: Mapping[str, Any], names: Sequence[str] | None = None) -> str:
        """The steps that these inputs take: what each has fused, or why it is a fallback."""
        return explanation(self._trace(inputs, names))

    def profile(
        self, inputs: Mapping[str, Any], repeats: int = 5, names: Sequence[str] | None = None
    ) -> Profile:
        """Each step's least time in so many runs, and its share of the CPU's peak."""
        if not isinstance(repeats, int) or repeats < 1:
            raise InvalidArgument(f"repeats must be a positive integer, not {repeats!r}")
        return Profile.of([self._trace(inputs, names) for _ in range(repeats)])

    def __repr__(self) -> str:
        return f"<drupe.Model: {_listed(self.inputs)} -> {_listed(self.outputs)}>"

    def __getstate__(self) -> dict[str, Any]:
        if self.recipe is None:
            raise Unsupported("only a model that drupe.load made can be pickled")
        return self.recipe.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        from .loading import build

        vars(self).update(vars(build(Recipe.of_state(state))))

    def __copy__(self) -> "Model":
        copied = type(self).__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        """It shares the weights and programs, unless calls change the model, as random nodes do."""
        copied = self.__copy__()
        if isinstance(self.engine, Engine) and not all(x.pure for x in self.engine.graph.nodes):
            copied.__setstate__(self.__getstate__())
        return copied

    def route(
        self, inputs: Mapping[str, Any], names: Sequence[str] | None
    ) -> tuple[Route, list[Any]]:
        """How to answer that call, and the inputs that this takes, which are yet to be checked."""
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise InvalidArgument(
                f"inputs must be a dict of arrays by name, not {type(inputs).__name__}; "
                "model(x) takes them by position"
            )
        route = self._whole if self._input_names.issuperset(inputs) else self._overridden(inputs)
        if names is not None:
            route = self._part(route, names)
        try:
            return route, [inputs[port.name] for port in route.inputs]
        except KeyError as error:
            raise InvalidArgument(
                f"input {error} is missing; the model takes {_listed(route.inputs)}, "
                f"and was given {', '.join(map(repr, inputs)) or 'none'}"
            ) from None

    def _trace(self, inputs: Mapping[str, Any], names: Sequence[str] | None) -> list[Event]:
        route, given = self.route(inputs, names)
        return route.engine.trace(route.checked(given))

    def _part(self, whole: Route, names: Sequence[str]) -> Route:
        if isinstance(names, str):
            raise InvalidArgument(f"the outputs' names must be a list, such as [{names!r}]")
        key = whole, frozenset(names)
        if (route := self._parts.get(key)) is None:
            for name in key[1].difference(whole.outputs):
                raise InvalidArgument(
                    f"the model has no output {name!r}; it has {_listed(self.outputs)}"
                )
            if len(self._parts) >= _MOST_PARTS:
                self._parts.clear()
            route = self._parts[key] = whole.part(key[1])
        return route

    def _overridden(self, inputs: Mapping[str, Any]) -> Route:
        given = [port for port in self.optional_inputs if port.name in inputs]
        for name in inputs.keys() - self._input_names - {port.name for port in given}:
            raise InvalidArgument(
                f"the model has no input {name!r}; it has {_listed(self.inputs)}, "
                f"and was given {', '.join(map(repr, inputs))}"
            )
        assert self._graph is not None
        route, ports = self._overriding, self.inputs + given
        if route is None or route.inputs != ports:
            engine = Engine(_with_inputs(self._graph, ports), self.engine.options)
            route = self._overriding = Route(engine, ports, self._whole.outputs)
            self._parts.clear()  # which may hold the last such engine's weights
        return route


def _with_inputs(graph: Graph, ports: list[Port]) -> Graph:
    """A graph whose inputs are those, all required. The others become constants."""
    if all(value.data is None for value in graph.inputs):
        return graph
    graph = graph.copy()
    by_name = {value.name: value for value in graph.inputs}
    graph.inputs = [by_name[port.name] for port in ports]
    for value in graph.inputs:
        value.data = None
    return graph


def _listed(ports: list[Port]) -> str:
    return ", ".join(repr(port.name) for port in ports) or "none"
