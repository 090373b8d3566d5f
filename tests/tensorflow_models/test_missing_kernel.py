"""Kernels that a TensorFlow lacks, and the rewrite of Einsum."""

import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import json_report, noise, relative_error
from support.targets import attention, rules, switch
from support.tensorflow_models import call, freeze, save, spec, v1

import slowpath
from slowpath.formats.recognise import read_model
from slowpath.formats.tensorflow.nodes import HALF
from slowpath.formats.tensorflow.registry import Registry
from slowpath.passes.fusion import einsum_as_matmul
from slowpath.results.errors import Refusal

needs_gpu_kernels = pytest.mark.skipif(
    not tf.test.is_built_with_cuda(), reason="this build has no GPU kernels"
)


def old_python(variable, folder):
    path = os.environ.get(variable) or Path(__file__).parents[2] / folder / "bin/python"
    if not os.path.exists(path):
        pytest.skip(f"no {folder} environment; {variable} names another")
    return path


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return attention(tmp_path_factory.mktemp("attention") / "m")


def einsum_graph(path, equation, shapes):
    def build():
        inputs = [v1.placeholder("float32", shape, f"x{at}") for at, shape in enumerate(shapes)]
        tf.raw_ops.Einsum(inputs=inputs, equation=equation, name="y")

    return read_model(freeze(build, path))


def assert_rewrite_matches_numpy(folder, equation, shapes, declared):
    model = einsum_graph(folder / "m.pb", equation, declared)
    [op] = model.graph().heavy_ops
    model.write_replaced({op: einsum_as_matmul.forms(op)[0]}, folder / "out.pb")
    graph_def = v1.GraphDef.FromString((folder / "out.pb").read_bytes())
    assert "Einsum" not in {node.op for node in graph_def.node}
    arrays = [np.asarray(noise(*shape, seed=at)) for at, shape in enumerate(shapes)]
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        actual = session.run("y:0", {f"x{at}:0": each for at, each in enumerate(arrays)})
    expected = np.einsum(equation, *arrays)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@settings(max_examples=120)
@given(st.data())
def test_any_equation_gives_what_numpy_does(tmp_path_factory, data):
    sizes = {letter: data.draw(st.integers(1, 4)) for letter in "abcde"}
    left, right = (data.draw(st.lists(st.sampled_from("abcde"), unique=True)) for _ in range(2))
    output = [
        each for each in data.draw(st.permutations(sorted({*left, *right}))) if data.draw(st.booleans())
    ]
    shapes = [[sizes[letter] for letter in term] for term in (left, right)]
    declared = [[data.draw(st.sampled_from([size, None])) for size in shape] for shape in shapes]
    equation = "{},{}->{}".format(*map("".join, (left, right, output)))
    assert_rewrite_matches_numpy(tmp_path_factory.mktemp("einsum"), equation, shapes, declared)


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...a,ab->...b", [(2, 3, 4), (4, 5)]),
        ("...ab,...bc->...ac", [(5, 1, 2, 3), (4, 3, 2)]),
        ("a...b,...bcd->d...ca", [(2, 1, 3), (4, 3, 2, 5)]),
    ],
)
def test_an_ellipsis_broadcasts(tmp_path, equation, shapes, is_free):
    declared = [[None] * len(shape) for shape in shapes] if is_free else shapes
    assert_rewrite_matches_numpy(tmp_path, equation, shapes, declared)


@pytest.mark.parametrize(
    ("equation", "shapes", "why"),
    [
        ("ab->ba", [(2, 3)], "one operand"),
        ("aa,ab->b", [(2, 2), (2, 3)], "diagonal"),
        ("...a,ab->...b", [None, (2, 3)], "rank"),
    ],
)
def test_what_is_no_matrix_product_is_refused(tmp_path, equation, shapes, why):
    [op] = einsum_graph(tmp_path / "m.pb", equation, shapes).graph().heavy_ops
    with pytest.raises(Refusal, match=why):
        einsum_as_matmul.forms(op)


def test_a_function_of_any_rank_is_not_rewritten_for_one_caller(tmp_path):
    weights = noise(4, 4)
    shared = tf.function(
        lambda x: tf.einsum("abc,cd->abd", x, weights), input_signature=[tf.TensorSpec(None)], autograph=False
    )
    path = save(lambda x: shared(x) + shared(x[:, :1]), spec(2, 3, 4), tmp_path / "m")
    model, x = read_model(path), noise(2, 3, 4)
    lowerings = {op: einsum_as_matmul.forms(op)[0] for op in model.graph().heavy_ops}
    model.write_replaced(lowerings, tmp_path / "out")
    assert relative_error(call(path, x), call(tmp_path / "out", x)) < 1e-5


@needs_gpu_kernels
def test_ops_without_a_gpu_kernel_and_unknown_ops_are_named(tmp_path):
    def build():
        x = v1.placeholder("int64", (4, 4), "x")
        tf.identity(tf.raw_ops.Einsum(inputs=[x, x], equation="ab,bc->ac", name="product"), "custom")
        tf.strings.length(tf.strings.as_string(x))  # at home on the host

    path = freeze(build, tmp_path / "m.pb")
    graph_def = v1.GraphDef.FromString(path.read_bytes())
    next(node for node in graph_def.node if node.name == "custom").op = "HomeMade"
    path.write_bytes(graph_def.SerializeToString())
    report = slowpath.check(path, target="t4")
    found = {each.ops: each.outcome for each in report.prediction.missing_kernels}
    assert found == {("product",): "runs-on-cpu", ("custom",): "not-registered"}
    assert rules(report.findings) == ["missing-kernel"] * 2


@needs_gpu_kernels
@pytest.mark.parametrize(("lacking", "is_kept"), [(["Einsum"], True), (["Einsum", "BatchMatMulV2"], False)])
def test_fix_keeps_the_rewrite_only_if_its_own_kernels_exist(
    encoder, tmp_path, monkeypatch, lacking, is_kept
):
    read = Registry.read

    def without_float16(worker, op_types):
        registry = read(worker, op_types)
        for name in set(lacking) & set(registry.kernels):
            registry.kernels[name] = [
                each for each in registry.kernels[name] if HALF not in each[1].get("T", ())
            ]
        return registry

    monkeypatch.setattr(Registry, "read", without_float16)
    report = slowpath.fix(encoder, output=tmp_path / "out", target="t4", shape=(2, 12, 32))
    assert [(each.name, each.kept) for each in report.rewrites] == [("einsum-as-matmul", is_kept)]
    assert ("Einsum" in {op.type for op in read_model(tmp_path / "out").graph().ops}) != is_kept
    x = noise(3, 7, 32)
    assert relative_error(call(encoder, x), call(tmp_path / "out", x)) < 1e-5


def test_tensorflow_1_15_has_no_float16_einsum_and_fix_works_round_it(encoder, tmp_path):
    flags = ("--target", "t4", "--python", old_python("SLOWPATH_TEST_TF1_PYTHON", ".venv-tf1.15"))
    code, report = json_report("fix", encoder, "-o", tmp_path / "out", *flags)
    [finding] = report["findings"]
    assert (finding["rule"], len(finding["ops"]), finding["fixable"]) == ("missing-kernel", 6, True)
    assert "no float16 GPU kernel for Einsum" in finding["message"]
    assert (code, report["rewrites"][0]["kept"], report["outputs"]["verdict"]) == (0, True, "equal")
    code, report = json_report("check", tmp_path / "out", *flags)
    assert (code, report["switches"][0]["engaged"], report["prediction"]["amp"]["left"]) == (0, "yes", {})


def test_a_cpu_only_build_answers_unknown(encoder):
    report = slowpath.check(
        encoder, target="a100", python=old_python("SLOWPATH_TEST_OLD_PYTHON", ".venv-tf2.15")
    )
    assert (switch(report, "amp").engaged, switch(report, "tf32").engaged) == ("unknown", "yes")
    assert "CPU-only" in switch(report, "amp").reason
    assert report.prediction.missing_kernels is None
    assert "missing-kernel" not in rules(report.findings)
