"""Nodes of the operators that ONNX Runtime's optimiser saves. Their inputs depend too much on each
other to be drawn one by one."""

from collections import defaultdict
from itertools import product
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .onnx_support import noise


class Case(NamedTuple):
    inputs: tuple
    outputs: tuple[int, ...]  # those that are compared
    stored: tuple[int, ...]  # the inputs that must be initializers
    attributes: dict


CASES = defaultdict(list)  # by the operator's name, after its domain
_random = np.random.default_rng(0)


def case(op, *inputs, outputs=(0,), stored=(), domain="com.microsoft", **attributes):
    CASES[f"{domain}.{op}".lstrip(".")].append(Case(inputs, outputs, stored, attributes))


def real(*shape):
    return noise(*shape, seed=_random.integers(1 << 30))


def whole(dtype, low, high, *shape):
    return _random.integers(low, high, shape).astype(dtype)


def steps(*shape):
    return np.asarray(_random.uniform(0.005, 0.02, shape), np.float32)


# Products and convolutions.

for a, b in product((0, 1), repeat=2):
    x, w = real(2, *(3, 4)[:: 1 - 2 * a]), real(*(4, 5)[:: 1 - 2 * b])
    case("FusedMatMul", x, w, transA=a, transB=b, alpha=0.5)
    case("FusedGemm", x[0], w, real(5), transA=a, transB=b, alpha=0.5, beta=2.0, activation="Relu")
case("TransposeMatMul", real(2, 3, 4), real(2, 5, 4), transB=1)
case("FusedMatMul", real(4), real(5, 4), transA=1, transB=1)
case("FusedMatMul", real(3, 2, 6, 4), real(5, 2, 6, 4), transBatchA=1, transBatchB=1, transB=1)
case("FusedMatMul", real(4, 2, 3), real(2, 4, 5), transBatchA=1, transA=1)
for name, count in {
    **{"Sigmoid": 0, "Softplus": 0, "Softsign": 0, "Tanh": 0, "Elu": 1, "LeakyRelu": 1},
    **{"ThresholdedRelu": 1, "HardSigmoid": 2, "ScaledTanh": 2, "ParametricSoftplus": 2},
}.items():
    given = dict([("activation_alpha", 0.3), ("activation_beta", 0.6)][:count])
    case("FusedGemm", real(3, 4), real(4, 5), activation=name, **given)
_SELU = {"activation_alpha": 1.5, "activation_gamma": 0.7}
case("FusedGemm", real(3, 4), real(4, 5), activation="Selu", **_SELU)

_IMAGE = real(2, 4, 6, 5), real(6, 2, 3, 2)
_WINDOW = {"group": 2, "pads": (1, 0, 1, 1), "strides": (2, 1), "dilations": (1, 2)}
case("FusedConv", *_IMAGE, real(6), real(2, 6, 3, 4), activation="Relu", **_WINDOW)
case("FusedConv", *_IMAGE, None, real(2, 6, 6, 5), group=2, auto_pad="SAME_UPPER")
for name in ("Sigmoid", "Tanh"):
    case("FusedConv", *_IMAGE, group=2, activation=name, kernel_shape=(3, 2))
for name, given in {"LeakyRelu": [0.2], "Clip": [-0.5, 1.0], "HardSigmoid": [0.3, 0.4]}.items():
    case("FusedConv", *_IMAGE, real(6), group=2, activation=name, activation_params=given)

# Norms and embeddings.

X = real(2, 3, 8)
for op, affine in (("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1)):
    case(op, X, real(2, 3, 8), *real(affine + 1, 8), epsilon=0.1, outputs=(0, 3))
    case(op, X, real(3, 8), real(8))
    case(op, X[0], real(3, 8), *real(affine, 8))
case("SimplifiedLayerNormalization", X, real(8), domain="")
for axis in (1, -2):
    how = {"axis": axis, "epsilon": 0.1, "stash_type": 1}
    case("SimplifiedLayerNormalization", X, real(3, 8), outputs=(0, 1), domain="", **how)

IDS, SEGMENTS = whole("i4", 0, 9, 2, 3), whole("i4", 0, 2, 2, 3)
FLAGS = np.int32([[1, 1, 0], [1, 0, 0]])
_TABLES = real(9, 8), real(5, 8), real(2, 8), real(8), real(8)
op = "EmbedLayerNormalization"
case(op, IDS, SEGMENTS, *_TABLES, FLAGS, outputs=(0, 1, 2), epsilon=0.1, mask_index_type=1)
case(op, IDS, None, *_TABLES[:2], None, *_TABLES[3:], outputs=(0, 1))
for rows in (1, 2):
    case(op, IDS, SEGMENTS, *_TABLES, None, whole("i4", 0, 5, rows, 3), outputs=(0, 1))
_BYTES = [whole("u1", 0, 256, *table.shape) for table in _TABLES]
_CODES = *steps(5), *whole("u1", 100, 150, 5)
case(f"Q{op}", IDS, SEGMENTS, *_BYTES, FLAGS, *_CODES, outputs=(0, 1), epsilon=0.1)

# Attention: two sequences of three tokens, in two heads of four.

W, BIAS, PAST = real(8, 24) / 2, real(24), real(2, 2, 2, 2, 4)
MASKS = [None, np.int32([3, 2]), FLAGS, np.int32([np.tri(3), np.ones((3, 3))])]
for mask, causal in product(MASKS, (0, 1)):
    how = {"num_heads": 2, "unidirectional": causal}
    case("Attention", X, W, BIAS, mask, **how)
    case("MultiHeadAttention", X, real(2, 3, 8), real(2, 3, 8), BIAS, mask, **how)
case("Attention", X, W, BIAS, np.int32([3, 2, 1, 0]), num_heads=2, mask_filter_value=-2.0)
_WITH_OFFSETS = np.int32([3, 2, 0, 3, 6, 0, 3, 6])
case("Attention", X, W, BIAS, _WITH_OFFSETS, num_heads=2)
case("MultiHeadAttention", X, X, X, None, _WITH_OFFSETS, num_heads=2)
case("Attention", X, W, BIAS, FLAGS, None, real(1, 2, 3, 3), num_heads=2, scale=0.3)
case("Attention", X, W, BIAS, num_heads=2, qkv_hidden_sizes=(6, 6, 12))
LONG = np.int32([[0, 1, 1, 1, 1], [1, 1, 1, 1, 0]])
case("Attention", X, W, BIAS, LONG, PAST, num_heads=2, unidirectional=1, outputs=(0, 1))
_PROJECTION = whole("u1", 0, 256, 2, 3, 8), whole("i1", -60, 60, 8, 24), BIAS, steps()
case("QAttention", *_PROJECTION, steps(), MASKS[1], np.uint8(120), np.int8(3), num_heads=2)
how = {"num_heads": 2, "unidirectional": 1, "scale": 0.3, "mask_filter_value": -2.0}
case("QAttention", *_PROJECTION, steps(24), LONG, None, None, PAST, outputs=(0, 1), **how)

op, _OTHERS = "MultiHeadAttention", (real(2, 5, 8), real(2, 5, 12))
case(op, X, *_OTHERS, real(28), LONG, real(2, 1, 3, 5), num_heads=2, mask_filter_value=-2.0)
case(op, X, real(2, 2, 5, 4), real(2, 2, 5, 4), np.r_[real(8), np.zeros(16, "f")], num_heads=2)
case(op, X, *real(2, 2, 3, 8), BIAS, None, None, *PAST, outputs=(0, 1, 2), **how)
case(op, X, *real(2, 2, 3, 8), None, None, None, *PAST, num_heads=2, outputs=(0, 1, 2, 3))
case(op, X[:, :1], *real(2, 2, 5, 8), num_heads=2, unidirectional=1)

for interleaved, x, positions in product(
    (0, 1), (real(2, 3, 16), real(2, 2, 3, 8)), (np.int64([2]), whole("i8", 0, 7, 2, 3))
):
    case("RotaryEmbedding", x, positions, *real(2, 7, 4), interleaved=interleaved)
    how = {"interleaved": interleaved, "num_heads": 2, "rotary_embedding_dim": 4}
    case("RotaryEmbedding", x, positions, *real(2, 7, 2), **how)

# Fewer bits.

for bits in (2, 4, 8):  # 40 rows are two blocks and a half
    how = {"K": 40, "N": 5, "bits": bits, "block_size": 16, "stored": (1, 2, 3, 4)}
    given = real(2, 3, 40), whole("u1", 0, 256, 5, 3, 2 * bits), real(5, 3) / 50
    case("MatMulNBits", *given, **how)
    case("MatMulNBits", *given, whole("u1", 0, 256, 5, -(-3 * bits // 8)), None, real(5), **how)
how = {"K": 32, "N": 5, "bits": 4, "block_size": 16, "stored": (1, 2, 3, 4), "accuracy_level": 1}
given = real(3, 32), whole("u1", 0, 256, 5, 2, 8), real(10)
case("MatMulNBits", *given, real(10), **how)
case("MatMulNBits", *given, whole("u1", 0, 256, 5), **how)
case("MatMulNBits", *given, None, whole("i4", 0, 2, 32), **how)

op, how = "GatherBlockQuantized", {"block_size": 16, "stored": (0, 2, 3)}
for dtype, least in ((ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)):
    table, zeros = (whole(dtype, least, least + 16, 9, width) for width in (40, 3))
    case(op, table, IDS, real(9, 3), **how)
    case(op, table.T, IDS, real(3, 9), zeros.T, gather_axis=1, quantize_axis=0, **how)
for bits in (4, 8):
    given = whole("u1", 0, 256, 9, 4 * bits), IDS, real(9, 2)
    case(op, *given, bits=bits, **how)
    case(op, *given, whole("u1", 0, 256, 9, bits // 4), bits=bits, **how)

# Channels last, and older names of standard operators.

PIXELS = whole("u1", 0, 256, 2, 6, 5, 4)
case("NhwcMaxPool", PIXELS, kernel_shape=(3, 2), strides=(2, 1), pads=(1, 0, 1, 1), ceil_mode=1)
case("NhwcMaxPool", PIXELS[0].view("i1"), kernel_shape=(2,), dilations=(2,))
for last, x in enumerate((PIXELS.transpose(0, 3, 1, 2), PIXELS)):
    weights = whole("i1", -60, 60, 6, 2, 3, 2), steps(6), np.zeros(6, "i1")
    result = np.float32(0.05), np.uint8(130), whole("i4", -999, 999, 6)
    how = {"channels_last": last, "stored": range(1, 9), **_WINDOW}
    case("QLinearConv", x, steps(), np.uint8(120), *weights, *result, **how)
case("Trilu", X, np.int64(1), upper=0)
case("GridSample", real(1, 2, 4, 5), real(1, 3, 3, 2), mode="bilinear", padding_mode="border")
