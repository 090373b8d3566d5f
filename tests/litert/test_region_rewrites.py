import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import noise
from support.litert import flex_op, op_types, run
from support.patterns import Net, whole
from support.regions import (
    CONV3D,
    DILATION,
    SPLIT,
    conv_options,
    proposed,
    rewritten,
    shuffled_conv,
    split_convs,
)
from support.volumes import conv3d

import slowpath
from slowpath.formats.litert import flatbuffer
from slowpath.results.errors import Refusal

PADDINGS, ACTIVATIONS = st.sampled_from(["SAME", "VALID"]), st.sampled_from(["NONE", "RELU", "RELU6"])


def several(count, least, most):
    return st.tuples(*[st.integers(least, most)] * count)


def assert_same(original, new, x):
    expected = run(original, x, xnnpack=False)
    for xnnpack in (True, False):
        np.testing.assert_allclose(run(new, x, xnnpack), expected, atol=1e-4, strict=True)


@settings(max_examples=120)
@given(
    spare=several(3, 0, 3),
    taps=several(3, 1, 3),
    strides=several(3, 1, 3),
    dilations=st.one_of(st.just((1, 1, 1)), several(3, 1, 2)),
    extra=several(3, 0, 2),
    free=st.sets(st.integers(0, 3)),
    form=st.integers(0, 1),
    layer=st.fixed_dictionaries(
        {"padding": PADDINGS, "activation": ACTIVATIONS, "bias": st.booleans(), "transposed": st.booleans()}
    ),
)
def test_conv3d_equals_the_untouched_op(
    tmp_path_factory, spare, taps, strides, dilations, extra, free, form, layer
):
    reach = [0 if layer["transposed"] else (k - 1) * d for k, d in zip(taps, dilations, strict=True)]
    sizes = (2, *(1 + far + more for far, more in zip(reach, spare, strict=True)), 2)
    shape = tuple(None if axis in free else size for axis, size in enumerate(sizes))
    kernel = (*taps, *((3, 2) if layer["transposed"] else (2, 3)))
    extra = [more % stride for more, stride in zip(extra, strides, strict=True)]
    original = conv3d(
        tmp_path_factory.mktemp("layer") / "a.tflite", shape, kernel, strides, dilations, extra=extra, **layer
    )
    new = rewritten(CONV3D, original, form)
    assert not any("3D" in name for name in op_types(new))
    for grow in (0, 1):
        assert_same(original, new, noise(*(size + grow * (axis in free) for axis, size in enumerate(sizes))))


@settings(max_examples=60)
@given(
    order=st.one_of(
        st.just(range(4)),
        st.just(range(1, 4)),
        st.lists(st.integers(0, 3), min_size=2, max_size=5).filter(any),
    ),
    multiplier=st.integers(1, 3),
    taps=several(2, 1, 4),
    how=st.fixed_dictionaries(
        {
            "padding": PADDINGS,
            "activation": ACTIVATIONS,
            "strides": several(2, 1, 3),
            "dilations": several(2, 1, 2),
        }
    ),
)
def test_split_convolutions_become_one(tmp_path_factory, order, multiplier, taps, how):
    original = split_convs(tmp_path_factory.mktemp("layer") / "a.tflite", order, 9, multiplier, taps, **how)
    new = rewritten(SPLIT, original)
    assert [name for name in op_types(new) if name not in ("GATHER", "STRIDED_SLICE")] == [
        "DEPTHWISE_CONV_2D"
    ]
    assert_same(original, new, noise(2, 9, 9, max(order) + 1))


@settings(max_examples=50)
@given(
    rates=several(2, 1, 3),
    taps=several(2, 1, 4),
    fronts=several(2, 0, 3),
    crops=several(2, 0, 1),
    how=st.fixed_dictionaries({"padding": PADDINGS, "activation": ACTIVATIONS, "depthwise": st.booleans()}),
)
def test_shuffles_become_a_dilation(tmp_path_factory, rates, taps, fronts, crops, how):
    pads = [
        (front + crop, -(13 + front + crop) % rate + rate)
        for front, crop, rate in zip(fronts, crops, rates, strict=True)
    ]
    path = tmp_path_factory.mktemp("layer") / "a.tflite"
    original = shuffled_conv(path, (13, 13), rates, pads, [(crop, 1) for crop in crops], taps, **how)
    new = rewritten(DILATION, original)
    others = [name for name in op_types(new) if name != "PAD" and "CONV" not in name]
    assert others == ([] if how["activation"] == "NONE" else ["MUL", "ADD"])
    assert_same(original, new, noise(2, 13, 13, 4))


def test_a_dilated_depthwise_op_declares_its_version(tmp_path):
    new = rewritten(DILATION, shuffled_conv(tmp_path / "a.tflite", depthwise=True))
    assert [code.version for code in flatbuffer.parse(new).operatorCodes] == [2]


@pytest.mark.parametrize("layer", [{"odd_one": {"activation": "RELU"}}, {"odd_one": {"dilations": (2, 2)}}])
def test_branches_that_one_op_cannot_stand_for_are_no_match(tmp_path, layer):
    assert proposed(SPLIT, split_convs(tmp_path / "a.tflite", **layer))[1] == []


def test_a_branch_that_is_also_an_output_stays(tmp_path):
    original = split_convs(tmp_path / "a.tflite", also_output=True)
    new = rewritten(SPLIT, original)
    assert op_types(new) == ["SPLIT", "CONV_2D", "DEPTHWISE_CONV_2D"]
    assert_same(original, new, noise(2, 12, 12, 8))


def test_a_strided_convolution_between_shuffles_is_no_dilation(tmp_path):
    assert proposed(DILATION, shuffled_conv(tmp_path / "a.tflite", strides=(2, 2)))[1] == []


def test_more_cropped_than_padded_is_refused(tmp_path):
    _, [rewrite] = proposed(DILATION, shuffled_conv(tmp_path / "a.tflite", crops=((3, 0), (0, 0))))
    with pytest.raises(Refusal, match="crops more than it pads"):
        raise rewrite.matches[0].refusal


CASES = {
    SPLIT: (split_convs, "conv_3"),
    DILATION: (shuffled_conv, "SPACE_TO_BATCH_ND"),
    CONV3D: (lambda path: conv3d(path, (None, 4, 8, 8, 4), (3, 3, 3, 2, 4), (2, 2, 2), transposed=True), "y"),
}


@pytest.mark.parametrize("rule", CASES)
def test_the_rule_names_the_ops(tmp_path, rule):
    build, name = CASES[rule]
    [finding] = slowpath.check(build(tmp_path / "a.tflite"), static=True, ignore="outside-xnnpack").findings
    assert (finding.rule, finding.basis, finding.fixable) == (rule, "predicted", True)
    assert name in finding.ops


def test_outside_xnnpack_names_a_3d_convolution_too(tmp_path):
    report = slowpath.check(CASES[CONV3D][0](tmp_path / "a.tflite"), static=True, ignore=[CONV3D])
    assert [finding.rule for finding in report.findings] == ["outside-xnnpack"]


@pytest.mark.parametrize(
    ("rule", "build"),
    [(SPLIT, lambda path: split_convs(path, range(3))), (CONV3D, CASES[CONV3D][0])],
)
def test_fix_times_a_region_alone_and_verifies_the_model(tmp_path, rule, build):
    report = slowpath.fix(
        build(tmp_path / "a.tflite"), output=tmp_path / "b.tflite", keep_slower=True, runs=6, budget=20
    )
    assert [outcome.kept for outcome in report.rewrites if outcome.rule == rule] == [True]
    assert report.outputs.verdict == "equal"


def test_a_region_of_a_model_that_cannot_run_is_verified_alone(tmp_path):
    original = conv3d(tmp_path / "a.tflite", (None, 4, 8, 8, 4), (3, 3, 3, 4, 4), then=flex_op)
    report = slowpath.fix(original, output=tmp_path / "b.tflite", keep_slower=True, runs=6, budget=20)
    assert "in isolation" in report.outputs.reason
    assert "CONV_3D" not in op_types(tmp_path / "b.tflite")


def test_a_sum_that_cannot_be_fused_keeps_its_activation(tmp_path):
    net, spread, block = Net(1, 8, 8, 4), (4, 4, 4, 4), (whole([2, 2]), whole([(0, 0), (0, 0)]))
    computed = net.add("NEG", noise(4), shape=(4,))
    y = net.add("SPACE_TO_BATCH_ND", net.x, *block, shape=spread)
    y = net.add("CONV_2D", y, noise(4, 1, 1, 4), computed, shape=spread, options=conv_options())
    up_to_six = schema.AddOptionsT(schema.ActivationFunctionType.RELU6)
    y = net.add("RELU", net.add("ADD", noise(4), y, shape=spread, options=up_to_six), shape=spread)
    original = net.save(tmp_path, net.add("BATCH_TO_SPACE_ND", y, *block))
    assert_same(original, rewritten(DILATION, original), noise(1, 8, 8, 4) * 9)
