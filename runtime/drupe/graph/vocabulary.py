"""The operators that the graph understands. Any other is foreign, and runs as its fallback.

Each has the inputs, attributes and meaning of ONNX's latest opset. So axes, pads, bounds and split
sizes are inputs, not attributes, and Softmax works along one axis. These are Drupe's own:

- AdaptiveAveragePool, AdaptiveMaxPool (x; output_size): PyTorch's, with a size per spatial axis.
- Normalize (x, scale, bias; axes, epsilon, rms): (x - mean) / sqrt(variance + epsilon) over those
  axes, times the optional scale, plus the optional bias. With rms, the mean counts as 0.
- LSTM may have a ninth input, (directions, P, hidden_size): it projects each h to P values.
- Log10 (x); Rsqrt (x): 1 / sqrt(x).
- MatMul may have a third input, a bias of one axis.
- Transpose with the attribute `matrices` swaps the last two axes.
"""
# ruff: noqa: SIM905

UNARY = frozenset(
    """Abs Ceil Celu Clip Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Log10 Mish
    Neg Not Reciprocal Relu Round Rsqrt Selu Sigmoid Sign Sin Softplus Softsign Sqrt Swish
    Tanh""".split()
)
# These broadcast as NumPy does. Max, Mean, Min and Sum take any number of inputs.
BINARY = frozenset(
    """Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu
    Sub Sum Xor""".split()
)
ELEMENTWISE = UNARY | BINARY | {"Cast", "Where"}
PRODUCTS = frozenset("Conv ConvTranspose Gemm MatMul".split())
RECURRENT = frozenset("GRU LSTM".split())
POOLS = frozenset(
    """AdaptiveAveragePool AdaptiveMaxPool AveragePool GlobalAveragePool GlobalMaxPool
    MaxPool""".split()
)
REDUCTIONS = frozenset(
    """ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare""".split()
)
NORMS = frozenset(
    """BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LogSoftmax
    Normalize RMSNormalization Softmax""".split()
)
# These only move elements, and mostly become descriptors.
MOVES = frozenset(
    """Concat DepthToSpace Expand Flatten Gather Identity Pad Reshape Resize Slice SpaceToDepth
    Split Squeeze Tile Transpose Unsqueeze""".split()
)
# These make tensors of shapes, and are worked out when a call is planned.
SHAPES = frozenset("ConstantOfShape Range Shape Size".split())
# These are made of other operators' steps, where their attributes allow.
COMPOSITES = frozenset("ArgMax ArgMin Einsum IsInf IsNaN LpNormalization LRN ScatterND".split())
# Their results jump at a threshold, as those of a Cast to integers do. Some are foreign.
DECISIONS = frozenset(
    """ArgMax ArgMin Ceil Equal Floor Greater GreaterOrEqual Hardmax Less LessOrEqual Mod
    NonMaxSuppression NonZero OneHot Range Round Sign TopK Unique""".split()
)
# If (cond; then_branch, else_branch) and Loop (count, cond, *carried; body).
CONTROL = frozenset("If Loop".split())

OPERATORS = (
    ELEMENTWISE | PRODUCTS | RECURRENT | POOLS | REDUCTIONS | NORMS | MOVES | SHAPES | CONTROL
) | COMPOSITES
