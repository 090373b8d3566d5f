import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.command import noise, relative_error
from support.litert import run
from support.passes import apply_pass
from support.patterns import Net, convolution, floats, swept, whole

from slowpath.formats.litert import flatbuffer
from slowpath.formats.recognise import read_model
from slowpath.passes.cleanups import CLEANUPS, FOR_PACKED_FILTERS, steps_of
from slowpath.passes.fusion import moments, products
from slowpath.passes.fusion.activations import as_one_activation
from slowpath.passes.fusion.projections import dense_without_flattening
from slowpath.passes.simplify import siblings
from slowpath.results.errors import Refusal

ROWS = [noise(1, 6, 4), noise(3, 6, 4)]
SLOPES = floats([0.1, -0.2, 0.3, 1.5])
PRODUCTS = products.drop_idle_reshape, products.scale_into_weights, products.swap_transposed_product


def by_abs(net, x, slopes):
    negative = net.add("MUL", net.add("SUB", x, net.add("ABS", x)), slopes)
    return net.add("ADD", net.add("RELU", x), net.add("MUL", floats(0.5), negative))


def by_negation(net, x, slopes):
    return net.add("SUB", net.add("RELU", x), net.add("MUL", net.add("RELU", net.add("NEG", x)), slopes))


def by_clipping(net, x, slopes):
    negative = net.add("DIV", net.add("MINIMUM", x, floats(0)), floats(1 / slopes))
    return net.add("ADD", net.add("MAXIMUM", floats(0), x), negative)


@pytest.mark.parametrize("spell", [by_abs, by_negation, by_clipping])
@pytest.mark.parametrize(("slopes", "expected"), [(SLOPES, "PRELU"), (floats(0.2), "LEAKY_RELU")])
def test_a_spelled_out_activation_becomes_one_op(tmp_path, spell, slopes, expected):
    net = Net(None, 6, 4)
    path = net.save(tmp_path, spell(net, spell(net, net.x, slopes), slopes))
    assert swept(path, as_one_activation, inputs=ROWS) == [expected] * 2


@pytest.mark.parametrize(
    "spell",
    [
        lambda net: [net.add("MAXIMUM", net.x, net.add("MUL", net.x, floats(2)))],
        lambda net: [
            net.add("ADD", net.add("MAXIMUM", net.x, floats(1)), net.add("MINIMUM", net.x, floats(0)))
        ],
        lambda net: [by_abs(net, net.x, noise(6, 1))],
        lambda net: [net.add("MAXIMUM", net.x, part := net.add("MUL", net.x, floats(0.2))), part],
    ],
    ids=["steep above zero", "kink off zero", "slopes by row", "a part is an output"],
)
def test_other_functions_are_left_alone(tmp_path, spell):
    net = Net(None, 6, 4)
    assert swept(net.save(tmp_path, *spell(net)), as_one_activation) is None


def attention(net, activation=0):
    """Returns the transposed and scaled scores, and the two projections."""
    weights, square = noise(4, 4, seed=1), (None, 2, 3, 3)
    query, key = (net.dense(net.x, weights, net.shape, noise(4, seed=at), activation) for at in (2, 3))
    left, right = (
        net.add(
            "TRANSPOSE",
            net.add("RESHAPE", each, whole([-1, 3, 2, 4]), shape=(None, 3, 2, 4)),
            whole(order),
            shape=tuple((None, 3, 2, 4)[axis] for axis in order),
        )
        for each, order in ((query, [0, 2, 1, 3]), (key, [0, 2, 3, 1]))
    )
    y = net.add("BATCH_MATMUL", left, right, shape=square, options=schema.BatchMatMulOptionsT())
    y = net.add("RESHAPE", net.add("MUL", y, floats(0.25), shape=square), whole([-1, 2, 3, 3]), shape=square)
    return net.add("TRANSPOSE", y, whole([0, 1, 3, 2]), shape=square), query, key


@pytest.mark.parametrize(
    ("activation", "outputs", "has_scale"),
    [(0, 1, False), (0, 2, False), (0, 3, True), (1, 1, False), (3, 1, True)],
)
def test_a_scale_moves_into_weights_that_nothing_else_depends_on(tmp_path, activation, outputs, has_scale):
    net = Net(None, 6, 4)
    types = swept(net.save(tmp_path, *attention(net, activation)[:outputs]), *PRODUCTS, inputs=ROWS)
    assert ("MUL" in types, types.count("TRANSPOSE")) == (has_scale, 2 + has_scale)


@pytest.mark.parametrize(("rows", "axis", "is_taken"), [(9, 0, True), (2**19, 0, False), (4, 1, False)])
def test_a_small_table_is_projected_ahead_of_time(tmp_path, rows, axis, is_taken):
    net = Net(4, dtype="int32")
    found = net.add("GATHER", noise(rows, 4), net.x, shape=(4, 4), options=schema.GatherOptionsT(axis))
    path = net.save(tmp_path, net.dense(found, noise(5, 4, seed=1), (4, 5), noise(5), activation=1))
    types = swept(path, products.project_the_table, inputs=[whole([3, 0, 3, 1])])
    assert types == (["GATHER"] if is_taken else None)


@pytest.mark.parametrize(("residue_axis", "means"), [(2, 2), (-1, 2), (1, 3)])
def test_only_a_correction_that_is_zero_is_dropped(tmp_path, residue_axis, means):
    net, reduced = Net(None, 4, 4), (None, 4, 1)

    def mean(x, axis=2):
        shape = (None, 1, 4) if axis == 1 else reduced
        return net.add("MEAN", x, whole([axis]), shape=shape, options=schema.ReducerOptionsT(True)), shape

    centre, _ = mean(net.x)
    variance, _ = mean(net.add("SQUARED_DIFFERENCE", net.x, centre))
    centred = net.add("SUB", net.x, centre)  # after the op that comes to read it
    residue, shape = mean(centred, residue_axis)
    y = net.add("SUB", variance, net.add("SQUARE", residue, shape=shape), shape=(None, 4, shape[2]))
    patterns = moments.drop_mean_correction, moments.square_the_centred
    path = net.save(tmp_path, y, centred)
    types = swept(path, *patterns, inputs=[noise(2, 4, 4) + 100])
    assert (types.count("MEAN"), "SQUARED_DIFFERENCE" in types) == (means, False)


@pytest.mark.parametrize(
    ("steps", "axes", "is_taken"), [(6, [0, 1], True), (None, [0, 1], True), (None, [1, 0], False)]
)
def test_a_dense_layer_loses_its_run_time_reshapes(tmp_path, steps, axes, is_taken):
    net, integers = Net(None, steps, 4), {"dtype": "int32"}
    sizes = net.add(
        "SHAPE", net.x, shape=(3,), options=schema.ShapeOptionsT(schema.TensorType.INT32), **integers
    )
    leading = net.add("GATHER", sizes, whole(axes), shape=(2,), **integers)
    sizes = net.add("CONCATENATION", leading, whole([5]), shape=(3,), **integers)
    y = net.dense(
        net.add("RESHAPE", net.x, whole([-1, 4]), shape=(None, 4)), noise(5, 4), (None, 5), noise(5), 1
    )
    path = net.save(tmp_path, net.add("RESHAPE", y, sizes, shape=(None, steps, 5)))
    assert swept(path, dense_without_flattening, inputs=ROWS) == (["FULLY_CONNECTED"] if is_taken else None)


def test_every_subgraph_is_swept_and_keeps_its_outputs(tmp_path):
    net = Net(1, 6, 4)
    net.save(tmp_path, by_abs(net, net.x, SLOPES))
    main = Net(1, 6, 4)
    main.tree.buffers, main.tree.operatorCodes = net.tree.buffers, net.tree.operatorCodes
    main.tree.subgraphs += net.tree.subgraphs
    path = main.save(tmp_path, main.add("IF", np.array([True]), main.x, options=schema.IfOptionsT(1, 1)))
    assert swept(path, as_one_activation, inputs=ROWS[:1]) == ["IF", "PRELU"]
    before, after = (
        flatbuffer.parse(tmp_path / f"{each}.tflite").subgraphs[1] for each in ("before", "after")
    )
    assert list(after.outputs) == list(before.outputs)


def test_ops_that_the_files_metadata_counts_on_stay_in_place(tmp_path):
    net = Net(1, 6, 4)
    net.tree.metadata = [schema.MetadataT("model_control_dependencies", 0)]
    with pytest.raises(Refusal, match="model_control_dependencies"):
        swept(net.save(tmp_path, by_abs(net, net.x, SLOPES)), as_one_activation)


def test_only_what_may_apply_is_offered_and_the_rest_matches_nothing(tmp_path):
    model = read_model(convolution(tmp_path, (1, 256, 1, 64), (64, 15, 1, 64)))
    passes = (step(model.graph()) for step in steps_of(CLEANUPS | FOR_PACKED_FILTERS))
    [rewrite] = (each for each in passes if each.ops)
    assert rewrite.name == "winograd-convolutions"
    apply_pass(rewrite, model, tmp_path / "tiled.tflite")
    x = noise(1, 256, 1, 64)
    assert 0 < relative_error(run(model.path, x), run(tmp_path / "tiled.tflite", x)) < rewrite.tolerance
    assert apply_pass(rewrite, tmp_path / "tiled.tflite", tmp_path / "again.tflite") is None


@pytest.mark.parametrize(("shift", "left"), [(1e-9, ["SOFTMAX"]), (1e6, None)])
def test_a_small_shift_before_a_softmax_goes(tmp_path, shift, left):
    net = Net(None, 6, 4)
    y = net.add("SOFTMAX", net.add("ADD", net.x, floats(shift)), options=schema.SoftmaxOptionsT(1.0))
    assert swept(net.save(tmp_path, y), products.softmax_without_shift, inputs=ROWS) == left


def test_projections_of_a_dynamic_length_stay_apart(tmp_path):
    def merged(shape):
        net = Net(*shape)
        wide = (*shape[:-1], 16)
        parts = [net.dense(net.x, noise(16, 4, seed=at), wide) for at in range(2)]
        return swept(
            net.save(tmp_path, net.add("MUL", *parts, shape=wide)), siblings.merge_siblings, inputs=ROWS
        )

    assert merged((None, 6, 4)).count("FULLY_CONNECTED") == 1 and merged((None, None, 4)) is None
