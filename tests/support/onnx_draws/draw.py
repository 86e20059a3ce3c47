"""One random node in the making. A recipe sets its attributes, and returns its inputs."""

import ml_dtypes
import numpy as np
import onnx

from .forms import DTYPES

F32, I64, TEXT = DTYPES["float"], DTYPES["int64"], DTYPES["string"]
RECIPES = {}
_WORDS = np.array(["", "a", "b", "Ab", "a b", " c  d ", "é", "a,b,,c"], object)
_SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 30.0, -30.0, 1e-4]
_EXTREME = [100.0, -100.0, 12345.678, -1e9, 3e38, -1e-30]


def recipe(names, domain="", cases=3):
    """`cases` is the least number to draw of each form, besides those for each dtype."""

    def register(function):
        for name in names.split():
            RECIPES[f"{domain}.{name}".lstrip(".")] = function, cases
        return function

    return register


def is_integer(dtype):
    return "int" in dtype.name


def is_float(dtype):
    return "float" in dtype.name


def code_of(dtype):
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def converted(array, dtype):
    """A complex number stands for its real part, so that a peer can move it as a float."""
    array = np.asarray(array)
    if array.dtype == dtype:
        return array
    if dtype == TEXT:
        return array.astype(str).astype(object)
    if array.dtype.kind == "c":
        array = array.real
    elif array.dtype.isbuiltin != 1 and array.dtype.kind != "U":
        array = array.astype(F32)
    return np.asarray(array * (1 + 2j) if dtype.kind == "c" else array).astype(dtype)


class Draw:
    def __init__(self, form, rng, focus=None):
        """`focus` is a type variable and the dtype that it is to have."""
        self.form, self.op, self.version, self.rng = form, form.op, form.version, rng
        self.types = {variable: self._usual(variable) for variable in form.types}
        self.types.update([focus] if focus else [])
        self.focus = focus and focus[0]
        self.attributes, self.inputs = {}, []
        self.outputs = sum(not each.optional for each in form.outputs) or 1
        if self.outputs < len(form.outputs):
            self.outputs = self.number(self.outputs, len(form.outputs))
        self.choices = set()  # each attribute's name, with each value that it could have had
        self.untyped = range(0)  # the inputs that keep the dtypes that the recipe gave them
        self.asked = set()  # the variables whose dtype an attribute gives

        # What a recipe may say of the results.
        self.refused = False  # Drupe must refuse it
        # Where ONNX Runtime has no answer for this very node: the results, or a function for them.
        self.results = self.peer = None
        self.stands_in = True  # whether the peer may compute in another dtype
        self.steps = 0  # by how much a rounding may move an integer
        self.tolerance = 2e-5
        self.is_random = False
        self.can_hide = True  # whether the first input may come out of a sequence

    def _usual(self, variable):
        dtypes = self.form.dtypes(variable)
        plain = [each for each in dtypes if each.isbuiltin == 1]
        return F32 if F32 in dtypes else self.pick(*plain or dtypes or [F32])

    # Plain numbers.

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, share=0.5):
        return bool(self.rng.random() < share)

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def real(self, low, high):
        return float(np.float32(self.rng.uniform(low, high)))

    def reals(self, count, low=-2, high=2):
        return [self.real(low, high) for _ in range(count)]

    def shape(self, least=0, most=None, empty=False):
        """Of a rank from `least` to `most`. Some have an axis longer than a vector."""
        if most is None and self.chance(0.04):
            return self.numbers(1, 2, self.number(5, 9))
        sizes = self.numbers(1, 4, self.number(least, most or 4))
        for size, share in ((self.number(17, 37), 0.25), (0, 0.08 * empty)):
            if sizes and self.chance(share):
                sizes[self.rng.integers(len(sizes))] = size
        return sizes

    def broadcastable(self, shape):
        kept = shape[self.number(0, len(shape)) :] if self.chance() else shape
        return [1 if self.chance(0.25) else size for size in kept]

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.rng.permutation(rank)[: self.number(least, rank)].tolist()
        return [axis - rank * self.chance(0.3) for axis in chosen]

    def optional(self, value):
        return value if self.chance(0.6) else None

    # Attributes. Each method passes over one that this form lacks, and then returns the default.

    def has(self, name):
        return name in self.form.attributes

    def set(self, **attributes):
        self.attributes |= {name: value for name, value in attributes.items() if self.has(name)}

    def maybe(self, name, value, default=None):
        if name in self.form.required or self.chance(0.6):
            self.set(**{name: value})
        return self.attributes.get(name, default)

    def option(self, name, *values):
        """One of the values, of which the first is the default. The test insists on them all."""
        if self.has(name):
            self.choices |= {(name, value) for value in values}
        if name in self.form.required or not self.chance(1 / (len(values) + 1)):
            self.set(**{name: self.pick(*values)})
        return self.attributes.get(name, values[0])

    def flags(self, *names):
        for name in names:
            self.option(name, 0, 1)

    def either(self, name, value):
        """For what was an attribute before it became an input. Returns the input."""
        if value is not None:
            self.set(**{name: value})
        return None if self.has(name) else value

    def output_type(self, name, default=None):
        """Asks for the first output's dtype by that attribute, unless it is the default."""
        variable = self.form.outputs[0].variable
        self.asked.add(variable)
        if default is None or self.types[variable] != default or self.chance():
            self.set(**{name: code_of(self.types[variable])})
        return self.types[variable]

    # Tensors.

    def variable(self, index):
        return self.form.inputs[min(index, len(self.form.inputs) - 1)].variable

    def dtype(self, index=0):
        return self.types[self.variable(index)]

    def vary(self, variable, *dtypes):
        """For an operator with attributes that only another dtype uses."""
        if self.focus != variable:
            self.types[variable] = self.pick(*dtypes)

    def tie(self, *variables):
        """Gives one dtype to those variables, or to all that allow it."""
        variables = [each for each in variables or self.types if each in self.types]
        dtype = self.types[self.focus if self.focus in variables else variables[0]]
        self.types |= {each: dtype for each in variables if dtype in self.form.dtypes(each)}

    def data(self, shape, index=0, wide=False, special=False, ties=False):
        """For that input. `wide` spans an integer's range, and `special` adds NaN and the like."""
        dtype = self.dtype(index)
        if dtype == TEXT:
            return np.array(self.rng.choice(_WORDS, shape), object)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if is_integer(dtype):
            limits = ml_dtypes.iinfo(dtype)
            reach = 2**62 if wide else 9
            low, high = max(int(limits.min), -reach), min(int(limits.max), reach)
            return np.asarray(self.rng.integers(low, high + 1, shape)).astype(dtype)
        values = np.asarray(self.rng.standard_normal(shape), F32)
        if ties:
            values = np.round(values * 2) / 2
        if special:
            # Extremes overflow in f32 and not in a double, for which f32 may stand in.
            others = self.rng.choice(_SPECIAL + _EXTREME * (dtype == F32), shape)
            values = np.where(self.rng.random(shape) < 0.3, others, values)
        return converted(abs(values) if "e8m0" in dtype.name else values, dtype)

    def positive(self, shape, low=0.3, high=2.0):
        return np.asarray(self.rng.uniform(low, high, shape), F32)

    def indices(self, size, shape, negative=True):
        return np.asarray(self.rng.integers(-size * negative, size, shape))

    def finish(self, inputs):
        """Takes a recipe's inputs, and gives each tensor its dtype."""
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        self.inputs = [
            each
            if each is None or isinstance(each, Container) or index in self.untyped
            else converted(each, self.dtype(index))
            for index, each in enumerate(inputs)
        ]


class Container:
    """An input that is not a tensor: its value as it is fed, its TypeProto, its elements' dtype."""

    def __init__(self, value, kind, dtype):
        self.value, self.kind, self.dtype = value, kind, dtype


def tensor_type(dtype, shape=None):
    return onnx.helper.make_tensor_type_proto(code_of(dtype), shape)


def sequence(arrays, dtype):
    kind = onnx.helper.make_sequence_type_proto(tensor_type(dtype))
    return Container([converted(each, dtype) for each in arrays], kind, dtype)


def mapping(items, key, dtype):
    kind = onnx.helper.make_map_type_proto(code_of(key), tensor_type(dtype))
    return Container(items, kind, dtype)
