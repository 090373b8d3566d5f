"""The ops that can work on another layout, by LiteRT's names and then TensorFlow's."""

from __future__ import annotations


def _each(names: str, value: int) -> dict[str, int]:
    return dict.fromkeys(names.split(), value)


def _named(names: str) -> frozenset[str]:
    return frozenset(names.split())


TRANSPOSES = _named("TRANSPOSE Transpose")
ELEMENTWISE = _named("""
    ABS ADD ADD_N ATAN2 CAST CEIL COS DEQUANTIZE DIV ELU EQUAL EXP FAKE_QUANT FLOOR FLOOR_DIV FLOOR_MOD GELU
    GREATER GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW PRELU QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND
    RSQRT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH ZEROS_LIKE
    Abs Add AddN AddV2 Atan Atan2 Cast Ceil ClipByValue Cos Cosh Div DivNoNan Elu Equal Erf Erfc Exp Expm1
    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars Floor FloorDiv FloorMod Greater GreaterEqual Identity
    IsFinite IsInf IsNan LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum
    Mul MulNoNan Neg NotEqual OnesLike Pow RealDiv Reciprocal Relu Relu6 Rint Round Rsqrt SelectV2 Selu
    Sigmoid Sign Sin Sinh Snapshot Softplus Softsign Sqrt Square SquaredDifference StopGradient Sub Tan Tanh
    ZerosLike
""")
PADS = _named("PAD PADV2 MIRROR_PAD Pad PadV2 MirrorPad")
# How many inputs after the data hold one row for each axis.
ROWS_BY_AXIS = dict.fromkeys(PADS, 1) | _each("TILE Tile", 1) | _each("SLICE Slice", 2)
REDUCTIONS = _named("""
    ARG_MAX ARG_MIN MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM
    All Any ArgMax ArgMin Max Mean Min Prod Sum
""")
CONCATS = _named("CONCATENATION Concat ConcatV2")
SPLITS = _named("SPLIT SPLIT_V Split SplitV")
# Which input names the axes. CONCATENATION has an option for that.
AXES_INPUT = (
    dict.fromkeys(REDUCTIONS, 1)
    | _each("CUMSUM Cumsum ReverseV2", 1)
    | _each("SPLIT Split Concat", 0)
    | _each("SPLIT_V SplitV ConcatV2", -1)
)
STRIDED_SLICES = _named("STRIDED_SLICE StridedSlice")
ON_THE_LAST_AXIS = _named("L2_NORMALIZATION LOG_SOFTMAX SOFTMAX LogSoftmax Softmax")
BY_CHANNEL = _named("BiasAdd FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
SHAPES = _named("SHAPE Shape")
# What may lie between a stored constant and its reader.
UNPACKING = _named("DEQUANTIZE Cast Identity")
