"""Recipes for the operators that slide a window, or interpolate."""

import math

import numpy as np

from .draw import F32, TEXT, is_float, is_integer, recipe
from .peers import NoAnswer, like, pytorch, with_text


def window(d, count, is_pool=False):
    """Sets the attributes for so many spatial axes. Returns the kernel, and sizes that it fits."""
    kernel = d.numbers(1, 3, count)
    d.maybe("kernel_shape", kernel)
    mode = d.option("auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    strides, dilations = d.numbers(1, 3, count), [1] * count
    if mode.startswith("SAME"):  # ONNX Runtime does not dilate these, and may pad by less than 0
        strides = np.minimum(strides, kernel).tolist()
        d.set(strides=strides)
    else:
        d.maybe("strides", strides)
        dilations = d.maybe("dilations", d.numbers(1, 2, count), dilations)
    if mode == "NOTSET" and d.chance(0.7):
        d.set(pads=[d.number(0, size - is_pool) for size in kernel * 2])
    return kernel, [(k - 1) * n + d.number(1, 6) for k, n in zip(kernel, dilations, strict=True)]


def convolution(d):
    """The shapes of the input and the weights."""
    kernel, pixels = window(d, d.number(1, 3) + (d.op == "Conv" and d.chance(0.1)))
    groups = d.maybe("group", d.number(1, 3), 1)
    inputs, outputs = d.pick(1, 2, 3, 9), d.pick(1, 2, 5, 17)
    return [d.pick(1, 1, 2, 2, 2 - 2 * (d.op == "Conv")), groups * inputs, *pixels], [
        groups * outputs,
        inputs,
        *kernel,
    ]


def _with_any_steps(d, kernel, *inputs):
    """Gives SAME padding the strides and dilations that `window` avoids. The peer gets pads."""
    mode = d.attributes.get("auto_pad", "")
    if mode.startswith("SAME") and d.chance():
        strides, sizes = d.numbers(1, 4, len(kernel)), np.array(inputs[0].shape[2:])
        gaps = d.maybe("dilations", d.numbers(1, 2, len(kernel)), 1) if d.op == "Conv" else 1
        spans = (np.array(kernel) - 1) * gaps + 1
        total = np.maximum((sizes - 1) // strides * strides + spans - sizes, 0)
        before = (total + (mode == "SAME_LOWER")) // 2
        d.set(strides=strides, ceil_mode=0)
        d.results = like(d, inputs, auto_pad=None, pads=np.append(before, total - before).tolist())
    return inputs


@recipe("Conv", cases=10)
def conv(d):
    x, w = convolution(d)
    return _with_any_steps(d, w[2:], d.data(x), d.data(w), d.optional(d.data(w[:1])))


@recipe("ConvTranspose", cases=12)
def conv_transpose(d):
    x, w = convolution(d)
    count, groups = len(x) - 2, d.attributes.get("group", 1)
    strides, dilations = (d.attributes.get(name, [1] * count) for name in ("strides", "dilations"))
    x[2:] = [size + 3 for size in x[2:]]
    extra = d.maybe("output_padding", [d.number(0, n - 1) for n in strides], [0] * count)
    if "pads" not in d.attributes and d.attributes.get("auto_pad") != "VALID":
        axes = zip(x[2:], strides, w[2:], dilations, extra, strict=True)
        whole = [(n - 1) * s + (k - 1) * gap + 1 + e for n, s, k, gap, e in axes]
        d.maybe("output_shape", [size - d.number(0, 3) for size in whole])
    weights = [x[1], w[0] // groups, *w[2:]]
    return d.data(x), d.data(weights), d.optional(d.data(w[:1]))


@recipe("DeformConv", cases=5)
def deformed(d):
    kernel, pixels = window(d, 2)
    groups, offsets = d.maybe("group", 2, 1), d.maybe("offset_group", 2, 1)
    strides, dilations = (d.attributes.get(name, [1, 1]) for name in ("strides", "dilations"))
    padded = np.reshape(d.attributes.get("pads", [0] * 4), (2, 2)).sum(0) + pixels
    counts = (padded - (np.array(kernel) - 1) * dilations - 1) // strides + 1
    n, taps, outputs = d.number(1, 2), offsets * math.prod(kernel), groups * d.number(1, 2)
    x, w = d.data([n, 4, *pixels]), d.data([outputs, 4 // groups, *kernel])
    bias, mask = d.optional(d.data([outputs])), d.optional(d.data([n, taps, *counts]))
    return x, w, d.data([n, 2 * taps, *counts]), bias, mask


@recipe("AveragePool LpPool MaxPool", cases=8)
def pool(d):
    kernel, pixels = window(d, d.number(1, 3), is_pool=True)
    d.flags("ceil_mode", "count_include_pad", "storage_order")
    d.option("p", 2, 1, 3)
    x = d.data([*d.shape(2, 2), *pixels], ties=d.chance(), wide=True)
    if x.dtype == F32 and d.outputs == 1 and d.chance(0.2):
        x[d.rng.random(x.shape) < 0.2] = np.inf
    return _with_any_steps(d, kernel, x)


@recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d):
    d.option("p", 2, 1, 3)
    return [d.data(d.shape(3, 5))]


@recipe("MaxUnpool", cases=5)
def unpool(d):
    count = d.number(1, 3)
    kernel, shape = d.maybe("kernel_shape", d.numbers(2, 3, count)), d.numbers(2, 3, count + 2)
    strides = d.maybe("strides", d.numbers(1, 3, count), [1] * count)
    pads = np.reshape(d.maybe("pads", [d.number(0, 1) for _ in kernel] + [0] * count, 0), -1)
    cut = pads[:count] if pads.size > 1 else 0
    whole = shape[:2] + ((np.array(shape[2:]) - 1) * strides + kernel - cut).tolist()
    given = d.optional(whole[:2] + [size + d.number(0, 1) for size in whole[2:]])
    indices = d.rng.choice(math.prod(given or whole), shape, replace=False)
    return d.data(shape), indices, given


@recipe("Col2Im", cases=6)
def columns(d):
    count = d.number(1, 3)
    block, image = np.array(d.numbers(1, 3, count)), np.array(d.numbers(5, 7, count))
    strides = d.maybe("strides", d.numbers(1, 2, count), 1)
    # ONNX Runtime dilates rightly only in two dimensions.
    dilations = d.maybe("dilations", d.numbers(1, 2 if count == 2 else 1, count), 1)
    pads = np.reshape(d.maybe("pads", d.numbers(0, 2, 2 * count), [0] * 2 * count), (2, -1))
    places = (image + pads.sum(0) - (block - 1) * dilations - 1) // strides + 1
    d.refused = d.dtype() == TEXT
    x = d.data([d.number(1, 2), d.number(1, 2) * block.prod(), places.prod()])
    return x, image, block


def _regions(d, count):
    corners = np.sort(d.rng.uniform(-1, 9, (count, 2, 2)), 1)
    return corners.reshape(count, 4)


@recipe("MaxRoiPool")
def region_max(d):
    d.set(pooled_shape=d.numbers(1, 3, 2)), d.maybe("spatial_scale", 0.5)
    images = d.indices(2, [3, 1], False)
    return d.data([2, 3, 7, 8]), np.hstack([images, _regions(d, 3)])


@recipe("RoiAlign", cases=6)
def region_align(d):
    d.option("mode", "avg", "max")
    d.option("coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    d.maybe("output_height", d.number(1, 3)), d.maybe("output_width", d.number(1, 3))
    d.option("sampling_ratio", 0, 1, 2), d.maybe("spatial_scale", 0.5)
    return d.data([2, 3, 7, 6]), _regions(d, 3), d.indices(2, [3], False)


@recipe("NonMaxSuppression", cases=5)
def suppression(d):
    d.flags("center_point_box")
    limits = [d.number(0, 9)], [d.real(0, 0.6)], [d.real(-1, 1)]
    boxes = d.positive([2, 20, 4], 0, 3)
    return boxes, d.data([2, 3, 20], ties=d.chance()), *map(d.optional, limits)


@recipe("AffineGrid")
def affine_grid(d):
    count = d.number(2, 3)
    d.flags("align_corners")
    return d.data([2, count, count + 1]), [2, 1, *d.numbers(2, 4, count)]


@recipe("GridSample", cases=14)
def grid_sample(d):
    prefix = "bi" * (d.version < 20)
    mode = d.option("mode", prefix + "linear", "nearest", prefix + "cubic")
    padding = d.option("padding_mode", "zeros", "border", "reflection")
    corners = d.option("align_corners", 0, 1)
    count = 2 if prefix or "cubic" in mode else d.number(2, 3)
    if not is_float(d.dtype()) and d.dtype().kind != "c":
        d.refused = mode != "nearest" or d.dtype() == TEXT
    name = mode if mode == "nearest" else "bi" + mode.removeprefix("bi")
    if d.focus:  # ONNX Runtime has few dtypes
        d.peer = pytorch(
            lambda torch, x, grid: torch.nn.functional.grid_sample(
                x.double(), grid, name, padding, bool(corners)
            )
        )
    x = d.data([2, d.number(1, 3), *d.numbers(2, 6, count)])
    return x, d.data([2, *d.numbers(1, 4, count), count], 1)


def _scales(d, shape, axes, least=0.3):
    scales = [d.pick(1, 2, 3, 1.5, 0.5, d.real(0.4, 2.5)) for _ in axes]
    # ONNX Runtime copies if no size changes, whatever the scales.
    sizes = [shape[axis] for axis in axes]
    return [
        s if s >= least and int(n * s) not in (0, n) else 1
        for n, s in zip(sizes, scales, strict=True)
    ]


@recipe("Upsample")
def upsample(d):
    shape = d.shape(4, 4)
    if d.dtype().kind in "fV":
        d.option("mode", "nearest", "linear")
    scales = [1.0, 1.0, *map(float, _scales(d, shape, (2, 3), 1))]
    changes = {"version": 9} if d.version > 9 else {}  # ONNX Runtime has dropped the last form
    return with_text(d, d.data(shape), d.either("scales", scales), **changes)


def _resized(d, x, *others, **changes):
    """Integers are rounded, as PyTorch rounds them. ONNX Runtime drops the fraction."""
    if is_integer(x.dtype) and d.attributes.get("mode", "nearest") != "nearest":
        (exact,) = like(d, [x, *others], types={d.variable(0): F32}, **changes)
        d.results, d.steps = [np.rint(exact)], 1
        return x, *others
    return with_text(d, x, *others, **changes)


def _check_no_axis_is_copied(before, sizes, policy):
    scale = (min if policy == "not_larger" else max)(sizes / before)
    if scale != 1 and any(np.floor(scale * before + 0.5) == before):
        raise NoAnswer("with antialias, it copies an axis that keeps its size, whatever the scale")


@recipe("Resize", cases=40)
def resize(d):
    shape = d.numbers(1, 2, d.pick(0, 2, 2, 2)) + d.numbers(2, 7, 2)
    mode, axes = "nearest", [len(shape) - 2, len(shape) - 1]
    if is_float(d.dtype()) or d.dtype().name in ("uint8", "int8", "int32"):
        cubic = ["cubic"] * (d.version > 10 and is_float(d.dtype()))
        mode = d.option("mode", "nearest", "linear", *cubic)
    if mode == "nearest" and d.chance(0.3):
        shape = d.numbers(2, 5, d.number(1, 5))
        axes = sorted(axis % len(shape) for axis in d.axes(len(shape)))
    elif mode == "linear" and len(shape) == 4 and d.chance(0.4):
        shape, axes = d.pick(([*shape, 3], [2, 3, 4]), ([2, *shape[2:], 3], [1, 2]))
    x = d.data(shape, wide=d.dtype().itemsize == 1)
    if d.version == 10:
        scales = [1] * (len(shape) - len(axes)) + _scales(d, shape, axes)
        return _resized(d, x, scales)

    ways = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    ways += ["tf_half_pixel_for_nn"] * (d.version < 13) + ["half_pixel_symmetric"] * (
        d.version > 18
    )
    ways += ["tf_crop_and_resize"] * is_float(x.dtype)
    way = d.option("coordinate_transformation_mode", *ways)
    d.option("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    d.maybe("cubic_coeff_a", -0.5), d.maybe("extrapolation_value", 7.0)
    antialias = mode != "nearest" and d.option("antialias", 0, 1)
    if mode == "cubic" or antialias:
        d.flags("exclude_outside")
    listed = d.maybe("axes", axes[:: d.pick(1, -1)], range(len(shape)))
    scales = sizes = None
    if d.chance():
        scales = [_scales(d, shape, [axis])[0] if axis in axes else 1 for axis in listed]
    else:
        sizes = [d.number(1, 9) if axis in axes else shape[axis] for axis in listed]
        if len(listed) == len(axes) and way != "tf_crop_and_resize":
            policy = d.option("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
            if antialias and policy != "stretch":
                _check_no_axis_is_copied(np.take(shape, listed), sizes, policy)
    roi = None
    if way == "tf_crop_and_resize":
        # ONNX Runtime does not crop an axis that keeps its size.
        changes = np.not_equal(scales, 1) if scales else np.not_equal(sizes, np.take(shape, listed))
        roi = [d.real(-0.2, 0.4) * each for each in changes]
        roi += [d.real(0.6, 1.2) if each else 1 for each in changes]
    if d.version < 13:  # which could leave an input out only by making it empty
        roi, scales = roi or [], scales or []
    if way == "half_pixel_symmetric" and sizes and "keep_aspect_ratio_policy" not in d.attributes:
        # It then has no offset, but ONNX Runtime finds a tiny one, which can move a floor.
        return _resized(d, x, roi, scales, sizes, coordinate_transformation_mode="half_pixel")
    return _resized(d, x, roi, scales, sizes)
