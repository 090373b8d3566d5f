"""Activations however they are spelled, and the float ops that XNNPACK lacks, against the untouched ops."""

import numpy as np
import pytest
from support.litert import op_types
from support.single_ops import outside_xnnpack, pick
from support.spellings import Formula, lowered, release

from slowpath.passes.fusion.activations import as_one_activation

SEEDS = range(4)
KNOTS = [0, -0.5, 0.5, -1, 1, -2, 2, -3, 3, 6, 20, 25]


def feeds(random, shape, count=1):
    """At the declared size, then with a larger batch and another height."""
    shapes = [shape, (3, *shape[1:]), (1, shape[1] + 3, *shape[2:])]

    def draw(each):
        x = np.where(random.random(each) < 0.3, random.choice(KNOTS, each), random.normal(0, 3, each))
        return x.astype(np.float32)

    return [[draw(each) for _ in range(count)] for each in shapes]


def image_shape(random):
    return (1, *map(int, random.integers(6, 12, 2)), int(random.integers(2, 9)))


def check(path, inputs, newer=False):
    after = lowered(path, inputs)
    assert [op.type for op in outside_xnnpack(after) if not op.output.is_constant] == []
    assert newer or release(after) <= release(path)
    return [name for name in op_types(after) if name not in ("DEPTHWISE_CONV_2D", "DEQUANTIZE")]


def below(f, x, limit=0.0):
    return f("CAST", f("LESS", x, limit), dtype="float32")


def above(f, x, limit=0.0):
    return f("CAST", f("GREATER_EQUAL", x, limit), dtype="float32")


def clip(f, x, low, high):
    y = f("SELECT_V2", f("LESS", x, low), low, x)
    return f("SELECT_V2", f("GREATER", x, high), high, y)


def expm1(f, x):
    return f("SUB", f("EXP", x), 1.0)


def softplus(f, x, limit):
    return f("SELECT", f("GREATER", x, limit), x, f("LOG", f("ADD", f("EXP", x), 1.0)))


SLOPED = [
    lambda f, x, a: f("SELECT", f("GREATER", x, 0.0), x, f("MUL", x, a)),
    lambda f, x, a: f("SELECT_V2", f("LESS_EQUAL", x, 0.0), f("MUL", a, x), x),
    lambda f, x, a: f("SELECT", f("LOGICAL_NOT", f("GREATER", 0.0, x)), x, f("MUL", x, a)),
    lambda f, x, a: f("MUL", x, f("SELECT_V2", f("GREATER_EQUAL", x, 0.0), 1.0, a)),
    lambda f, x, a: f("ADD", f("MUL", above(f, x), x), f("MUL", f("MUL", below(f, x), a), x)),
]


@pytest.mark.parametrize("seed", range(20))
def test_a_prelu_in_any_spelling_layout_and_storage(tmp_path, seed):
    random, f = np.random.default_rng(seed), Formula()
    shape, f.storage = image_shape(random), pick(random, "float32", "float16")
    slopes = random.uniform(-0.5, 1.5, pick(random, (), shape[3:], (1, 1, 1, shape[3]), (shape[2], 1)))
    path = f.save(tmp_path / "m.tflite", SLOPED[seed % len(SLOPED)](f, f.input(shape), slopes))
    assert check(path, feeds(random, shape)) == ["PRELU" if slopes.ndim else "LEAKY_RELU"]


OTHERS = {
    "RELU": lambda f, x: f("SELECT_V2", f("GREATER", x, 0.0), x, 0.0),
    "RELU cast": lambda f, x: f("MUL", above(f, x), x),
    "RELU zeros": lambda f, x: f("SELECT", f("LESS", x, 0.0), f("ZEROS_LIKE", x), x),
    "RELU leaky": lambda f, x: f("LEAKY_RELU", x, alpha=0.0),
    "ABS": lambda f, x: f("SELECT", f("LESS", x, 0.0), f("NEG", x), x),
    "ABS sign": lambda f, x: f("MUL", f("SIGN", x), x),
    "RELU6": lambda f, x: clip(f, x, 0.0, 6.0),
    "RELU_N1_TO_1": lambda f, x: clip(f, x, -1.0, 1.0),
    "ELU": lambda f, x: f("SELECT", f("GREATER_EQUAL", x, 0.0), x, expm1(f, x)),
    "ELU guarded": lambda f, x: f(
        "SELECT", t := f("GREATER", x, 0.0), x, expm1(f, f("SELECT_V2", t, 0.0, x))
    ),
    "HARD_SWISH": lambda f, x: f(
        "SELECT_V2",
        f("LESS", x, -3.0),
        0.0,
        f("SELECT", f("GREATER", x, 3.0), x, f("DIV", f("MUL", x, f("ADD", x, 3.0)), 6.0)),
    ),
    "any clip": lambda f, x: clip(f, x, -0.5, 2.0),
    "any hard sigmoid": lambda f, x: f("RELU_0_TO_1", f("ADD", f("MUL", x, 0.2), 0.5)),
    "any ELU by casts": lambda f, x: f(
        "ADD", f("MUL", f("MUL", below(f, x), 0.5), expm1(f, x)), f("MUL", above(f, x), x)
    ),
    "any SELU": lambda f, x: f("SELECT", f("GREATER", x, 0.0), y := f("ELU", x), f("MUL", y, 1.67)),
    "any steep": lambda f, x: f("SELECT", f("GREATER", x, 0.0), f("MUL", x, 2.0), f("MUL", x, -0.5)),
    "any shrink": lambda f, x: f(
        "SELECT_V2", f("GREATER", f("ABS", x), 0.5), f("SUB", x, f("MUL", f("SIGN", x), 0.5)), 0.0
    ),
    "any softplus": lambda f, x: softplus(f, x, 20.0),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_activations(tmp_path, name):
    random, f = np.random.default_rng(len(name)), Formula()
    shape = image_shape(random)
    types = check(f.save(tmp_path / "m.tflite", OTHERS[name](f, f.layer(shape))), feeds(random, shape))
    assert name.startswith("any") or types == name.split()[:1]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_formula_is_kept_or_left_alone(tmp_path, seed):
    random, f = np.random.default_rng(seed), Formula()
    made = [f.layer(shape := image_shape(random))]
    for _ in range(random.integers(1, 5)):
        x, y, number = made[-1], pick(random, *made), float(pick(random, -1, 0, 0, 0.5, 2))
        flags = lambda: f(pick(random, "LESS", "GREATER", "LESS_EQUAL"), x, pick(random, number, y))  # noqa: B023, E731
        kind = pick(random, "SELECT", "SELECT", "number", "mask", "ADD", "MUL", "MAXIMUM", "ABS", "RELU6")
        if kind in ("SELECT", "number"):
            made.append(f("SELECT_V2", flags(), *pick(random, (x, y), (y, number), (number, x))))
        elif kind == "mask":
            made.append(f("MUL", f("CAST", flags(), dtype="float32"), y))
        else:
            made.append(f(kind, x) if kind in ("ABS", "RELU6") else f(kind, x, pick(random, y, number)))
    path = f.save(tmp_path / "m.tflite", made[-1])
    lowered(path, feeds(random, shape))
    lowered(path, feeds(random, shape), [as_one_activation])


@pytest.mark.parametrize(
    "spell",
    [
        lambda f, x: f("SELECT_V2", f("GREATER", x, 1.0), x, 0.0),
        lambda f, x: f("SELECT_V2", f("EQUAL", x, 0.0), 1.0, x),
        lambda f, x: f("SELECT_V2", f("GREATER", x, np.arange(4.0)), x, 0.0),
        lambda f, x: f("SELECT_V2", f("GREATER", f("LOG", x), 0.0), x, 0.0),
        lambda f, x: f("SELECT_V2", f("GREATER", y := f("SQRT", x), 0.0), y, 0.0),
        lambda f, x: f("SELECT_V2", f("GREATER", y := f.inputs[0], 0.0), y, 0.0),
        lambda f, x: f("SELECT_V2", f("EQUAL", y := f.inputs[0], y), y, 0.0),
        lambda f, x: f("SELECT_V2", f("LESS", x, 0.0), 0.0, f("SUB", f("ADD", x, 2.0**23), 2.0**23)),
        lambda f, x: softplus(f, x, 2.0),
        lambda f, x: f("POW", x, np.arange(4.0)),
        lambda f, x: f("POW", -2.0, x),
        lambda f, x: f("ADD", x, x, activation="TANH"),
        lambda f, x: f("POW", 2.0, f("LOG", x)),
    ],
    ids=[
        *("a jump", "one point", "knots by channel", "two sources", "hides a NaN", "hides the caller's NaN"),
        *("tests for a NaN", "rounds", "a low threshold", "many powers", "a negative base", "a fused tanh"),
        "a power of a NaN",
    ],
)
def test_what_would_change_stays(tmp_path, spell):
    f = Formula()
    assert lowered(f.save(tmp_path / "m.tflite", spell(f, f.layer((1, 3, 3, 4)))), []) is None


@pytest.mark.parametrize("is_recent", [False, True])
def test_hard_swish_is_one_op_only_where_the_runtime_has_it(tmp_path, is_recent):
    f, random = Formula(), np.random.default_rng(0)
    x = f.layer((1, 3, 3, 4))
    x = f("GELU", x) if is_recent else x
    y = f("MUL", f("MUL", x, f("ADD", x, 3.0, activation="RELU6")), 1 / 6)
    after = lowered(f.save(tmp_path / "m.tflite", y), feeds(random, x.shape), [as_one_activation])
    assert op_types(after)[-1] == "HARD_SWISH" if is_recent else after is None


@pytest.mark.parametrize("seed", SEEDS)
def test_the_larger_of_two_tensors(tmp_path, seed):
    random, f = np.random.default_rng(seed), Formula()
    a, b = f.layer(shape := image_shape(random)), f.layer(shape)
    y = f("SELECT", f(pick(random, "LESS", "GREATER_EQUAL"), a, b), *pick(random, (a, b), (b, a)))
    assert check(f.save(tmp_path / "m.tflite", y), feeds(random, shape, count=2)) in (
        ["MAXIMUM"],
        ["MINIMUM"],
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_masked_fill(tmp_path, seed):
    random, f = np.random.default_rng(seed), Formula()
    x, filling = f.layer(shape := image_shape(random)), pick(random, -np.inf, np.inf, -1e9, 0.0)
    flags = random.random(shape[2:]) < 0.5
    mask = f.input(flags.shape, "bool") if seed % 2 else flags
    path = f.save(tmp_path / "m.tflite", f("SELECT_V2", mask, *pick(random, (x, filling), (filling, x))))
    after = lowered(path, [[*each, *[flags] * (seed % 2)] for each in feeds(random, shape)])
    assert {op.output.shape for op in outside_xnnpack(after)} == ({flags.shape} if seed % 2 else set())


@pytest.mark.parametrize("exponent", [1, 2, 3, 6, 13, -1, -2, 0.5, -0.5, 1.5, 0.25, -0.75, 2.2, -0.3])
def test_powers(tmp_path, exponent):
    random, f = np.random.default_rng(0), Formula()
    path = f.save(tmp_path / "m.tflite", f("NEG", f("POW", f.input(shape := (1, 7, 9)), float(exponent))))
    check(path, feeds(random, shape), newer=bool(exponent * 4 % 1))


def pool(f, random, x, name, is_sparse):
    taps = [int(each) for each in random.integers(1, 4, 2)]
    strides = [int(random.integers(1, each + 1)) for each in taps]
    for axis in pick(random, [0], [1], [0, 1]) if is_sparse else ():
        strides[axis] = taps[axis] + int(random.integers(1, 3))
    can_pad = all(size == 1 or stride <= size for size, stride in zip(taps, strides, strict=True))
    padding = pick(random, "SAME", "VALID") if can_pad else "VALID"
    spans = [size - (each - 1) * (padding == "VALID") for size, each in zip(x.shape[1:3], taps, strict=True)]
    shape = (1, *(-(-span // stride) for span, stride in zip(spans, strides, strict=True)), x.shape[3])
    options = {"filter_height": taps[0], "filter_width": taps[1], "activation": pick(random, None, "RELU6")}
    return f.add(name, [x], shape, padding=padding, strides=strides, **options)


LACKING = {
    "ADD_N": lambda f, random, x: f("ADD_N", x, f("NEG", x), *[x] * random.integers(1, 3)),
    "POW of a base": lambda f, random, x: f("POW", random.uniform(0.5, 2, pick(random, (), x.shape[3:])), x),
    "SOFTMAX": lambda f, random, x: f("SOFTMAX", x, beta=random.uniform(0.1, 3)),
    "LOG_SOFTMAX": lambda f, random, x: f("LOG_SOFTMAX", x),
    "L2_NORMALIZATION": lambda f, random, x: f("L2_NORMALIZATION", f("MUL", x, pick(random, 1.0, 1e-8, 0.0))),
    "LOCAL_RESPONSE_NORMALIZATION": lambda f, random, x: f(
        "LOCAL_RESPONSE_NORMALIZATION", x, radius=pick(random, 1, 2, 5), bias=2.0, alpha=0.01, beta=0.75
    ),
    "L2_POOL_2D": lambda f, random, x: pool(f, random, x, "L2_POOL_2D", False),
    "MAX_POOL_2D": lambda f, random, x: pool(f, random, x, "MAX_POOL_2D", True),
    "AVERAGE_POOL_2D": lambda f, random, x: pool(f, random, x, "AVERAGE_POOL_2D", True),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", LACKING)
def test_an_op_that_xnnpack_lacks(tmp_path, name, seed):
    random, f = np.random.default_rng(seed), Formula()
    shape = image_shape(random)
    path = f.save(tmp_path / "m.tflite", LACKING[name](f, random, f.layer(shape)))
    assert outside_xnnpack(path)
    check(path, feeds(random, shape))


def test_a_pool_stays_where_its_padding_or_its_channels_depend_on_the_caller(tmp_path):
    for padding, is_first in (("SAME", False), ("VALID", True)):
        f, options = Formula(), {"filter_height": 2, "filter_width": 2, "strides": (3, 3)}
        x = (f.input if is_first else f.layer)((1, 9, 9, 4))
        y = f.add("MAX_POOL_2D", [x], (1, 3, 3, 4), padding=padding, **options)
        assert lowered(f.save(tmp_path / "m.tflite", y), []) is None
