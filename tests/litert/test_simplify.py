"""The clean-ups that remove needless work, on seeded random graphs in the real interpreter."""

from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.graphs import STEPS, Sketch, stepped
from support.litert import run

from slowpath.backends.registry import BACKENDS
from slowpath.formats.recognise import read_model
from slowpath.measure.pool import open_pool
from slowpath.passes.base import PassContext
from slowpath.results.options import Options

f32 = np.float32


@pytest.fixture(scope="module")
def pool():
    with open_pool(Options(threads=1), BACKENDS, "litert") as opened:
        yield opened


def idle(net, x):
    *_, channels = shape = net.shapes[x]
    add, masks = net.add, {"begin_mask": 15, "end_mask": 15, "shape": shape}
    return net.pick(
        lambda: add("MUL", *net.pick((x, f32(1)), (np.ones(channels, f32), x))),
        lambda: add(net.pick("ADD", "SUB"), x, np.zeros((1, 1, channels), f32)),
        lambda: add("DIV", x, f32(1)),
        lambda: add("CAST", x),
        lambda: add("CAST", add("CAST", x, dtype="float64")),
        lambda: net.transpose(net.transpose(x, 0, 3, 1, 2), 0, 2, 3, 1),
        lambda: add("PAD", x, [[0, 0]] * 4, shape=shape),
        lambda: add("TILE", x, [1] * 4, shape=shape),
        lambda: add("STRIDED_SLICE", x, [0] * 4, [0] * 4, [1] * 4, **masks),
        lambda: net.reshape(x, *shape, sizes=net.sizes(x, (0,), (1,), (2,), channels)),
        lambda: net.reshape(net.reshape(x, -1, channels), *shape, sizes=net.sizes(x, (0,), (1,), (2,), -1)),
        lambda: net.item(net.stack(1, add("NEG", x), x), 1, 1),
        lambda: [add("EXP", x), x][1],
    )()


@pytest.mark.parametrize("seed", range(24))
def test_idle_and_dead_ops_go(pool, tmp_path, seed):
    net = Sketch(seed, 1, 6, 4, 3, half=seed % 4 == 0)
    y = net.conv(net.x, 4)
    for _ in range(4):
        y = idle(net, y)
    path = net.save(tmp_path, net.add("TANH", net.add("RELU", net.add("RELU6", y))))
    assert stepped(pool, "needless-ops", path) == ["CONV_2D", "TANH"]


NOT_IDLE = {
    "a product that adds channels": lambda net, x: net.add("MUL", net.mean(x, 3), np.ones(3, f32)),
    "a sum that adds an axis": lambda net, x: net.add("ADD", x, np.zeros((1,) * 5, f32)),
    "zero less x": lambda net, x: net.add("SUB", f32(0), x),
    "a sum that clamps": lambda net, x: net.add("ADD", x, f32(0), activation="RELU"),
    "a cast that truncates": lambda net, x: net.add("CAST", net.add("CAST", x, dtype="int32")),
    "a rounding": lambda net, x: net.add("DEQUANTIZE", net.add("QUANTIZE", x, dtype="int8", scale=0.5)),
    "a narrower clamp": lambda net, x: net.add("RELU6", net.add("RELU", net.add("TANH", x))),
    "a crop, once resized": lambda net, x: net.add("SLICE", x, [0] * 4, [1, 4, 4, 3], shape=(1, 4, 4, 3)),
    "a resize, once resized": lambda net, x: net.add("RESIZE_BILINEAR", x, [4, 4], shape=(1, 4, 4, 3)),
    "a reshape, once resized": lambda net, x: net.reshape(x, -1, 4, 4, 3),
    "a check of sizes": lambda net, x: net.reshape(x, 1, 48, sizes=net.sizes(x, (0,), 48)),
    "two free sizes": lambda net, x: net.reshape(x, 1, -1, 3, sizes=net.sizes(x, (0,), -1, 3)),
    "other transposes": lambda net, x: net.transpose(net.transpose(x, 0, 3, 1, 2), 0, 3, 1, 2),
    "other options": lambda net, x: net.add("ADD", *(net.add("LEAKY_RELU", x, alpha=a) for a in (0.1, 0.2))),
    "other operands": lambda net, x: net.add("MUL", net.add("SUB", x, f32(2)), net.add("SUB", f32(2), x)),
    "a large fill": lambda net, x: net.add(
        "ADD", x, net.add("FILL", [9999, 1, 1, 3], f32(2), shape=(9999, 1, 1, 3))
    ),
    "float16 weights": lambda net, x: net.add("ADD", x, net.add("DEQUANTIZE", np.float16([1, 2, 3]))),
}


@pytest.mark.parametrize("name", NOT_IDLE)
def test_what_only_looks_needless_stays(pool, tmp_path, name):
    net = Sketch(0, 1, 4, 4, 3)
    path = net.save(tmp_path, net.add("TANH", NOT_IDLE[name](net, net.add("ABS", net.x))))
    assert stepped(pool, "needless-ops", path) is None


@pytest.mark.parametrize(("scale", "left"), [(0.1, 2), (0.2, None)])
def test_a_requantization_goes_only_at_the_same_scale(pool, tmp_path, scale, left):
    net = Sketch(0, 2, 8)
    y = net.add("DEQUANTIZE", net.add("QUANTIZE", net.x, dtype="int8", scale=0.1))
    y = net.add("DEQUANTIZE", net.add("QUANTIZE", y, dtype="int8", scale=scale))
    ops = stepped(pool, "needless-ops", net.save(tmp_path, y))
    assert (ops and len(ops)) == left


@pytest.mark.parametrize("seed", range(6))
def test_repeated_chains_run_once_and_outputs_keep_their_names(pool, tmp_path, seed):
    net = Sketch(seed, 2, 5, 8)
    names = [net.pick("TANH", "ABS", "LOGISTIC") for _ in range(3)]

    def chain(commuted):
        y = net.add("MUL", *(net.x, f32([3] * 8))[:: -1 if commuted else 1])
        for name in names:
            y = net.add(name, y)
        return y

    first, second = chain(False), chain(True)
    outputs = [net.concat(1, first, second), *[first, second][: seed % 3]]
    path = net.save(tmp_path, *outputs)
    assert len(stepped(pool, "needless-ops", path)) == 5 + (seed % 3 == 2)
    after = STEPS["needless-ops"](read_model(path).graph()).run(read_model(path), PassContext(pool)).model
    assert list(after.graph().outputs) == list(read_model(path).graph().outputs)


@pytest.mark.parametrize("seed", range(6))
def test_constants_are_folded_by_the_runtime(pool, tmp_path, seed):
    net = Sketch(seed, 2, 5, 8, half=seed % 2)
    steps = net.add("CAST", net.add("RANGE", *map(np.int32, (0, 8, 1)), shape=[8], dtype="int32"))
    table = net.add(net.pick("SIN", "EXP", "TANH"), net.add("MUL", steps, net.noise(5, 1) / 4))
    weights = net.transpose(net.stored(net.noise(8, 600)), 1, 0)
    y = net.add("FULLY_CONNECTED", net.add("ADD", net.x, table), weights, -1, shape=(10, 600))
    path = net.save(tmp_path, net.add("SUB", y, net.add("SQRT", f32([2]))))
    assert stepped(pool, "needless-ops", path) == ["ADD", "FULLY_CONNECTED", "SUB"]
    after = STEPS["needless-ops"](read_model(path).graph()).run(read_model(path), PassContext(pool)).model
    assert after.path.stat().st_size < 1.1 * path.stat().st_size
    assert after.needed_release <= read_model(path).needed_release


def test_a_size_that_holds_at_every_batch_is_stored(pool, tmp_path):
    net = Sketch(0, 2, 12)
    y = net.dense(net.x, 6)
    path = net.save(tmp_path, net.reshape(y, 2, 3, 2, sizes=net.sizes(y, (0,), -1, 2)))
    assert stepped(pool, "needless-ops", path) == ["FULLY_CONNECTED", "RESHAPE"]


def test_declared_sizes_are_stored_apart_and_then_checked(pool, tmp_path):
    net = Sketch(0, 1, 6, 4, 3)
    y = net.conv(net.x, 4)
    path = net.save(tmp_path, net.dense(net.reshape(y, 1, 24, 4, sizes=net.sizes(y, (0,), -1, 4)), 2))
    assert stepped(pool, "needless-ops", path) is None
    assert "SHAPE" not in stepped(pool, "fixed-shapes", path, holds=True)
    step = STEPS["fixed-shapes"](read_model(path).graph())
    assert [each.kind for each in step.tradeoffs] == ["resizing"]
    after = step.run(read_model(path), PassContext(pool)).model
    with pytest.raises(RuntimeError):
        run(after.path, net.noise(1, 12, 4, 3))
    assert not STEPS["needless-ops"](after.graph()).ops, "the check is no dead op"


def affine(net, x, shifts=True):
    operand = net.random.uniform(0.5, 2, net.pick((), (1,), net.shapes[x][-1:], (1, net.shapes[x][-1])))
    operand = operand.astype(f32) * net.pick(1, -1)
    name = net.pick("MUL", "DIV", "NEG", *["ADD", "SUB"] * shifts)
    operands = net.pick((x, operand), (x, operand) if name == "DIV" else (operand, x))
    return net.add(name, x) if name == "NEG" else net.add(name, *operands)


def layer(net, x, **options):
    geometry = {"taps": net.pick(1, 2, 3), "stride": net.pick(1, 2), "padding": net.pick("SAME", "VALID")}
    return net.pick(
        lambda: net.conv(x, 5, **geometry | options),
        lambda: net.conv(x, net.shapes[x][-1] * net.pick(1, 2), depthwise=True, **geometry | options),
        lambda: net.dense(x, 5, bias=net.pick(False, True)),
    )()


@pytest.mark.parametrize("seed", range(30))
def test_scales_and_biases_on_both_sides_fold_into_a_layer(pool, tmp_path, seed):
    net = Sketch(seed, 1, 16, 18, 3, half=seed % 3 == 0)
    y, is_valid = net.add("TANH", net.x), seed % 2
    for _ in range(net.pick(0, 1, 3)):
        y = affine(net, y, shifts=is_valid)
    y = layer(net, y, padding="VALID" if is_valid else "SAME")
    for _ in range(net.pick(1, 3)):
        y = affine(net, y)
    y = net.add(net.pick("RELU", "RELU6"), y) if net.pick(False, True) else y
    assert len(stepped(pool, "folded-weights", net.save(tmp_path, y))) == 2


@pytest.mark.parametrize("seed", range(40))
def test_any_sum_of_layers_and_skips_keeps_its_value(pool, tmp_path, seed):
    net = Sketch(seed, 1, 7, 6, 4)
    made = [net.x, net.add("TANH", net.x)]
    for _ in range(7):
        x, activation = net.pick(*made[-3:]), net.pick(None, None, None, "RELU", "RELU6")
        options = {"taps": net.pick(1, 2, 3, 5), "depthwise": net.pick(False, True), "activation": activation}
        branch = net.pick(net.conv, net.conv, lambda x, **_: net.dense(x, 4), lambda x, **_: affine(net, x))
        operands = [
            branch(x, **options),
            net.pick(*made[-2:], x) if net.pick(0, 1, 1) else net.conv(x, taps=1),
        ][:: net.pick(1, -1)]
        made.append(net.add(net.pick("ADD", "SUB"), *operands, activation=net.pick(None, None, "RELU")))
        made[-1] = affine(net, made[-1]) if net.pick(False, True) else made[-1]
    stepped(pool, "folded-weights", net.save(tmp_path, made[-1]))


def test_parallel_branches_and_a_skip_become_one_convolution(pool, tmp_path):
    net = Sketch(0, 1, 7, 6, 4)
    y = net.add("ADD", affine(net, net.conv(net.x)), affine(net, net.conv(net.x, taps=1)))
    y = net.add("ADD", y, affine(net, net.x), activation="RELU")
    assert stepped(pool, "folded-weights", net.save(tmp_path, y)) == ["CONV_2D"]


@pytest.mark.parametrize("seed", range(10))
def test_a_bias_folds_past_reshapes_and_a_pixel_shuffle(pool, tmp_path, seed):
    net = Sketch(seed, 1, 4, 6, 3)
    y = net.conv(net.x, 12)
    if seed % 2:
        y = net.add("DEPTH_TO_SPACE", y, shape=(1, 8, 12, 3), block_size=2)
    else:
        y = net.reshape(y, 1, 4, 12, 6, sizes=net.sizes(y, (0,), (1,), -1, 6))
        y = net.transpose(y, 0, 2, 1, 3)
    y = net.add("ADD", affine(net, y), net.noise(net.shapes[y][-1]), activation=net.pick(None, "RELU"))
    ops = Counter(stepped(pool, "folded-weights", net.save(tmp_path, y)))
    assert ops["CONV_2D"] == 1 and not ops.keys() & {"ADD", "SUB", "MUL", "DIV", "NEG"}


UNFOLDED = {
    "a shift before zero padding": lambda net, x: net.conv(net.add("ADD", x, f32(1))),
    "a shift after a ReLU": lambda net, x: net.add("ADD", net.conv(x, activation="RELU"), f32(1)),
    "a negated ReLU": lambda net, x: net.add("MUL", net.conv(x, activation="RELU"), f32(-2)),
    "a scaled ReLU6": lambda net, x: net.add("MUL", net.conv(x, activation="RELU6"), f32(2)),
    "a scale by position": lambda net, x: net.add("MUL", net.conv(x), net.noise(4, 1)),
    "a bias by position": lambda net, x: net.add("ADD", net.transpose(net.conv(x), 0, 1, 3, 2), net.noise(4)),
    "a shared output": lambda net, x: net.concat(1, y := net.conv(x), net.add("MUL", y, f32(2))),
    "an even kernel's skip": lambda net, x: net.add("ADD", x, net.conv(x, taps=2)),
    "a mask": lambda net, x: net.add(
        "ADD", net.conv(x, activation="RELU6"), net.add("MUL", net.add("SUB", f32(1), x), f32(-1e9))
    ),
    "an epsilon": lambda net, x: net.add("ADD", net.add("SUB", f32(1), net.add("NEG", x)), f32(1e-10)),
    "a division by zero": lambda net, x: net.add("DIV", net.conv(x), f32(0)),
}


@pytest.mark.parametrize("name", UNFOLDED)
def test_what_no_weights_can_take_stays(tmp_path, name):
    net = Sketch(0, 1, 4, 4, 4)
    graph = read_model(net.save(tmp_path, UNFOLDED[name](net, net.x))).graph()
    touched = STEPS["folded-weights"](graph).ops
    assert not touched or (name == "an epsilon" and next(iter(graph.outputs)) not in touched)


@pytest.mark.parametrize(("scale", "folds"), [(0.5, True), (0.3, False)])
def test_large_float16_weights_take_only_a_scale_that_keeps_them_exact(pool, tmp_path, scale, folds):
    net = Sketch(0, 1, 4, 4, 64, half=True)
    kernel = (net.random.integers(1, 99, (64, 3, 3, 64)) / 64).astype(f32)
    y = net.add("CONV_2D", net.x, kernel, net.noise(64), shape=(1, 4, 4, 64), strides=(1, 1))
    ops = stepped(pool, "folded-weights", net.save(tmp_path, net.add("MUL", y, f32(scale))))
    assert ops == (["CONV_2D"] if folds else None)


def distributed(net, axis, body, way="masked", stacked=None, order=None):
    x, count = net.x, net.shapes[net.x][axis]
    shape = np.delete(net.shapes[x], axis).tolist()
    if way == "unpacked":
        slices = [net.tensor(f"slice_{at}", shape) for at in range(count)]
        net.shapes |= dict.fromkeys(slices, tuple(shape))
        net.op("UNPACK", [x], slices[0], schema.UnpackOptionsT(count, axis))
        net.tree.subgraphs[0].operators[-1].outputs = slices
    elif way == "gathered":
        slices = [net.add("GATHER", x, np.int32(at), shape=shape, axis=axis) for at in range(count)]
    elif way == "transposed":
        x = net.transpose(x, axis, *(each for each in range(len(shape) + 1) if each != axis))
        slices = [net.item(x, 0, at) for at in range(count)]
    else:
        slices = [net.item(x, axis, at, masked=way == "masked") for at in order or range(count)]
    state, stored, plain, results = net.random.bit_generator.state, {}, net.stored, []

    def shared(values):
        key = np.asarray(values).tobytes(), np.shape(values)
        return stored[key] if key in stored else stored.setdefault(key, plain(values))

    net.stored = shared
    for each in slices:
        net.random.bit_generator.state = state
        results.append(body(net, each))
    return net.stack(axis if stacked is None else stacked, *results)


def per_frame(net, x):
    y = net.conv(x, 4, stride=net.pick(1, 2), activation="RELU")
    y = net.add("MUL", y, net.add("LOGISTIC", net.mean(y, 1, 2)))
    return net.pick(
        lambda: y,
        lambda: net.dense(net.reshape(net.mean(y, 1, 2), -1, 4), 3),
        lambda: net.dense(net.reshape(y, -1, int(np.prod(net.shapes[y][1:]))), 3),
    )()


def per_step(net, x):
    y = net.add(net.pick("TANH", "LOGISTIC"), net.dense(x, 6, net.pick(None, "RELU")))
    y = net.add("SUB", y, net.mean(y, 1))
    return net.pick(
        lambda: y, lambda: net.add("SOFTMAX", affine(net, y), beta=1.0), lambda: net.concat(1, y, x)
    )()


@pytest.mark.parametrize("seed", range(40))
def test_copies_for_each_step_become_one_batch(pool, tmp_path, seed):
    is_image, way = seed % 2, ("masked", "unpacked", "gathered", "transposed", "cropped")[seed % 5]
    net = Sketch(seed, *[(2, 4, 5), (1, 3, 6, 4, 2)][is_image], half=seed % 3 == 0)
    axis = net.pick(1, 1, 0) if is_image else 1
    net = Sketch(seed, 3, 2, 6, 4, 2) if axis == 0 else net
    y = distributed(net, axis, per_frame if is_image else per_step, way, net.pick(0, 1, -1))
    path = net.save(tmp_path, y)
    flattens = sum(op.type == "FULLY_CONNECTED" for op in read_model(path).graph().ops)
    ops = Counter(stepped(pool, "batched-copies", path, holds=flattens))
    assert ops["CONV_2D"] == is_image and ops["FULLY_CONNECTED"] == bool(flattens)


@pytest.mark.parametrize(("item", "body"), [((5,), per_step), ((6, 4, 2), per_frame)])
def test_fewer_steps_than_were_unrolled_give_an_error(pool, tmp_path, item, body):
    net = Sketch(0, 2, 4, *item)
    model = read_model(net.save(tmp_path, distributed(net, 1, body)))
    after = STEPS["batched-copies"](model.graph()).run(model, PassContext(pool)).model
    with pytest.raises(RuntimeError):
        run(after.path, net.noise(2, 2, *item))


UNBATCHED = {
    "over the batch": lambda net: distributed(net, 1, lambda net, x: net.add("SUB", x, net.mean(x, 0))),
    "a constant for each item": lambda net: distributed(
        net, 1, lambda net, x: net.add("ADD", x, net.noise(2, 5))
    ),
    "out of order": lambda net: distributed(net, 1, per_step, order=[1, 0, 2, 3]),
    "weights of their own": lambda net: net.stack(
        1, *(net.dense(net.item(net.x, 1, at), 3) for at in range(4))
    ),
    "items mixed": lambda net: distributed(net, 1, lambda net, x: net.reshape(x, 5, 2)),
}


@pytest.mark.parametrize("name", UNBATCHED)
def test_copies_that_differ_or_mix_the_batch_stay(pool, tmp_path, name):
    net = Sketch(0, 2, 4, 5)
    assert stepped(pool, "batched-copies", net.save(tmp_path, UNBATCHED[name](net))) is None


@pytest.mark.parametrize("seed", range(8))
def test_layers_on_one_input_are_merged(pool, tmp_path, seed):
    net = Sketch(seed, 1, 2, 4, 6, half=seed % 3 == 0)
    options = {"activation": net.pick(None, "RELU")}
    options |= {"taps": net.pick(1, 3), "stride": net.pick(1, 2)} if seed % 2 else {}
    make = net.conv if seed % 2 else lambda *given, **more: net.dense(*given, bias=net.pick(0, 1), **more)
    branches = [net.add("TANH", make(net.x, net.pick(2, 3, 5), **options)) for _ in range(3)]
    other = make(net.x, 4, **options | {"activation": "RELU6"})
    ops = Counter(stepped(pool, "merged-layers", net.save(tmp_path, net.concat(3, *branches, other))))
    assert ops["CONV_2D"] + ops["FULLY_CONNECTED"] == 2


def test_layers_that_fill_their_kernels_are_not_merged(pool, tmp_path):
    net = Sketch(0, 1, 64, 32)
    y = net.add("MUL", net.dense(net.x, 32), net.dense(net.x, 32))
    assert stepped(pool, "merged-layers", net.save(tmp_path, y)) is None


def spread(net, small, like):
    shape = (*net.shapes[like][:-1], net.shapes[small][-1])
    return net.pick(
        lambda: net.add("TILE", small, [1, *shape[1:3], 1], shape=shape),
        lambda: net.add("TILE", small, net.sizes(like, 1, (1,), (2,), 1), shape=shape),
        lambda: net.add("BROADCAST_TO", small, net.sizes(like, (0,), (1,), (2,), shape[3]), shape=shape),
        lambda: net.add("RESIZE_NEAREST_NEIGHBOR", small, shape[1:3], shape=shape),
        lambda: net.add("RESIZE_BILINEAR", small, shape[1:3], shape=shape),
    )()


@pytest.mark.parametrize("seed", range(20))
def test_a_broadcast_before_an_op_that_needs_none_goes(pool, tmp_path, seed):
    net = Sketch(seed, 1, 4, 6, 3)
    x = net.conv(net.x, 4)
    wide = spread(net, net.add("EXP", net.mean(x, 1, 2)), x)
    operands = net.pick((x, wide), (wide, x))
    if seed % 2:
        y = net.add(net.pick("ADD", "SUB", "MUL", "MAXIMUM"), *operands)
    else:
        y = net.conv(net.concat(3, *operands), 5, taps=1, activation=net.pick(None, "RELU"))
    ops = stepped(pool, "dropped-broadcasts", net.save(tmp_path, y))
    assert not {"TILE", "BROADCAST_TO", "RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"} & set(ops)


def test_batching_frames_needs_no_newer_runtime(pool, tmp_path):
    net = Sketch(0, 1, 3, 6, 4, 2)
    model = read_model(net.save(tmp_path, distributed(net, 1, per_frame, "unpacked")))
    after = STEPS["batched-copies"](model.graph()).run(model, PassContext(pool)).model
    assert after.needed_release <= model.needed_release


def test_a_layer_on_tiled_rows_takes_each_once(pool, tmp_path):
    net = Sketch(0, 2, 6, 3)
    tiled = net.add("TILE", net.mean(net.x, 1), [1, 6, 1], shape=(2, 6, 3))
    y = net.add("ADD", net.dense(tiled, 3, "RELU"), net.x)
    assert stepped(pool, "dropped-broadcasts", net.save(tmp_path, y)) == ["MEAN", "FULLY_CONNECTED", "ADD"]


def test_weights_tiled_for_each_item_of_a_product_are_read_once(pool, tmp_path):
    net = Sketch(0, 3, 4, 5)
    weights = net.add("TILE", net.noise(1, 5, 2), net.sizes(net.x, (0,), 1, 1), shape=(3, 5, 2))
    y = net.add("BATCH_MATMUL", net.x, weights, shape=(3, 4, 2))
    assert stepped(pool, "dropped-broadcasts", net.save(tmp_path, y)) == ["BATCH_MATMUL"]


@pytest.mark.parametrize("seed", range(12))
def test_heads_that_share_keys_become_rows_of_one_product(pool, tmp_path, seed):
    net = Sketch(seed, 2, 3, 8)
    groups, times = net.pick(1, 2), net.pick(2, 3)

    def projected(heads):
        y = net.dense(net.x, heads * 4)
        return net.reshape(y, -1, 3, heads, 4, sizes=net.sizes(y, (0,), (1,), heads, 4) if seed % 2 else None)

    query, key = net.transpose(projected(groups * times), 0, 2, 1, 3), projected(groups)
    wide = net.add("EXPAND_DIMS", key, np.int32(3), shape=(2, 3, groups, 1, 4))
    wide = net.add("TILE", wide, [1, 1, 1, times, 1], shape=(2, 3, groups, times, 4))
    sizes = net.sizes(key, (0,), (1,), groups * times, 4) if seed % 2 else None
    wide, is_adjoint = net.reshape(wide, -1, 3, groups * times, 4, sizes=sizes), net.pick(False, True)
    wide = net.transpose(wide, *((0, 2, 1, 3) if is_adjoint else (0, 2, 3, 1)))
    y = net.add("BATCH_MATMUL", query, wide, shape=(2, groups * times, 3, 3), adj_y=is_adjoint)
    assert "TILE" not in stepped(pool, "dropped-broadcasts", net.save(tmp_path, y))


NEEDED = {
    "it sets the size": lambda net, x, m: net.add(
        "ADD", net.add("TILE", m, [1, 4, 4, 1], shape=(1, 4, 4, 3)), m
    ),
    "it repeats rows": lambda net, x, m: net.add(
        "ADD", net.add("TILE", x, [1, 2, 1, 1], shape=(1, 8, 4, 3)), net.noise(8, 4, 3)
    ),
    "a resized input gives it its size": lambda net, x, m: net.add(
        "ADD", net.add("TILE", m, net.sizes(x, 1, (0,), 1, 1), shape=(1, 1, 1, 3)), net.noise(1, 1, 4, 3)
    ),
    "old runtimes broadcast no five axes": lambda net, x, m: net.add(
        "ADD",
        net.add("TILE", net.reshape(m, -1, 1, 1, 1, 3), [1, 2, 2, 4, 1], shape=(1, 2, 2, 4, 3)),
        net.reshape(x, -1, 2, 2, 4, 3),
    ),
    "it meets padding": lambda net, x, m: net.conv(net.concat(3, x, spread(net, m, x))),
    "it is summed over": lambda net, x, m: net.add(
        "BATCH_MATMUL", net.noise(1, 4, 4, 4), spread(net, m, x), shape=(1, 4, 4, 3)
    ),
}


@pytest.mark.parametrize("name", NEEDED)
def test_a_broadcast_that_is_needed_stays(pool, tmp_path, name):
    net = Sketch(0, 1, 4, 4, 3)
    y = NEEDED[name](net, net.x, net.mean(net.x, 1, 2))
    assert stepped(pool, "dropped-broadcasts", net.save(tmp_path, y)) is None


@pytest.mark.parametrize("seed", range(6))
def test_a_layer_normalization_subtracts_its_mean_first(pool, tmp_path, seed):
    net = Sketch(seed, 2, 5, 8)
    x, add, mean = net.x, net.add, net.mean(net.x, 2)
    spread = add("RSQRT", add("ADD", net.mean(add("SQUARED_DIFFERENCE", x, mean), 2), f32(1e-3)))
    scale = add("MUL", *net.pick((spread, net.noise(8)), (net.noise(8), spread)))
    offset = (
        add("SUB", net.noise(8), add("MUL", mean, scale)) if seed % 2 else add("MUL", add("NEG", mean), scale)
    )
    y = add("ADD", add("MUL", x, scale), offset, activation=net.pick(None, "RELU"))
    ops = Counter(stepped(pool, "leaner-normalization", net.save(tmp_path, y)))
    assert (ops["MUL"], ops["SUB"], ops["SQUARED_DIFFERENCE"]) == (2, 1, 0)


def test_a_healthy_model_has_no_step_to_try(tmp_path):
    net = Sketch(0, 1, 16, 16, 3, half=True)
    x = net.add("RELU", net.conv(net.x, 16, stride=2))
    y = net.add("ADD", x, net.conv(net.conv(x, depthwise=True, activation="RELU6"), taps=1))
    graph = read_model(net.save(tmp_path, net.dense(net.reshape(net.mean(y, 1, 2), -1, 16), 10))).graph()
    assert [name for name, step in STEPS.items() if step(graph).ops] == []
