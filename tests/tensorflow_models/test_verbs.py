"""The verbs from end to end, each in new TensorFlow workers."""

import shutil

import pytest
import tensorflow as tf
from support.command import QUICK, digest, json_report, noise, relative_error, slowpath_command
from support.litert import op_types
from support.tensorflow_models import call, call_frozen, freeze, half_op_types, save, spec, v1

import slowpath
from slowpath.passes.precision import widen


def dense(path, compute="float16", then=lambda y: y):
    weights = tf.Variable(noise(256, 256) / 16)

    def run(x):
        y = tf.nn.relu(tf.matmul(tf.cast(x, compute), tf.cast(weights, compute), name="hidden") + 0.5)
        return then(tf.cast(y, "float32"))

    return save(run, spec(None, 256), path, weights=weights)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return dense(tmp_path_factory.mktemp("mixed") / "m")


def test_check_always_mentions_16_bit_compute(mixed):
    done = slowpath_command("check", mixed, "--threads", 1, *QUICK)
    assert "half-precision-on-cpu (measured)" in done.stdout
    assert "mixed-float16 engaged" in done.stdout
    assert "1 thread, x = float32[32,256]" in done.stdout
    assert "at batch 1" in done.stdout
    assert all(line.startswith("slowpath: ") for line in done.stderr.splitlines())


def test_fused_and_looped_ops_map_back_with_their_real_shapes(tmp_path):
    kernel, bias, table = (tf.Variable(noise(*shape) / 8) for shape in [(3, 3, 32, 32), (32,), (50, 32)])

    def run(ids):
        y = tf.nn.relu(
            tf.nn.bias_add(tf.nn.conv2d(tf.gather(table, ids), kernel, 1, "SAME", name="conv"), bias)
        )
        step = lambda i, y: (i + 1, tf.tanh(tf.matmul(y, table[:32], name="looped")))  # noqa: E731
        return tf.while_loop(lambda i, _: i < 3, step, (0, tf.reshape(y, (-1, 32))))[1]

    path = save(run, spec(None, None, None, dtype="int32"), tmp_path / "m", held=[kernel, bias, table])
    report = slowpath.check(path, shape=(4, 32, 32), budget=8)
    rated = {op.name.rpartition("/")[2]: (op.type, op.gflops * op.ms * 1e6) for op in report.ops if op.gflops}
    assert rated == {
        "conv": ("Conv2D", pytest.approx(2 * 4096 * 9 * 32 * 32)),
        "looped": ("MatMul", pytest.approx(3 * 2 * 4096 * 32 * 32)),
    }
    assert report.exit_code == 0


def test_cast_writes_a_verified_model_with_its_own_fingerprint(mixed, tmp_path):
    before, output = digest(mixed), tmp_path / "out"
    code, report = json_report("cast", mixed, "-o", output, "--dtype", "float32", *QUICK)
    assert (code, report["outputs"]["verdict"], report["outputs"]["tolerance"]) == (0, "equal", 2e-2)
    assert (
        relative_error(call(dense(tmp_path / "twin", "float32"), noise(2, 256)), call(output, noise(2, 256)))
        < 1e-6
    )
    assert digest(mixed) == before
    assert not any(item.is_symlink() for item in output.rglob("*"))
    old, new = (tf.saved_model.experimental.read_fingerprint(str(path)) for path in (mixed, output))
    assert (old.saved_model_checksum != new.saved_model_checksum, old.checkpoint_hash) == (
        True,
        new.checkpoint_hash,
    )


def test_a_planted_wrong_cast_exits_1_and_writes_nothing(mixed, tmp_path, monkeypatch):
    def retype_and_forget(tensor):
        tensor.dtype = tf.float32.as_datatype_enum if tensor.half_val else tensor.dtype
        tensor.ClearField("half_val")
        return True

    monkeypatch.setattr(widen, "_widen_tensor", retype_and_forget)
    report = slowpath.cast(mixed, output=tmp_path / "out")
    assert (report.exit_code, report.outputs.verdict, report.output) == (1, "different", None)
    assert not (tmp_path / "out").exists()


def test_unproven_outputs_warn_in_cast_and_drop_the_rewrite_in_fix(tmp_path):
    path = dense(tmp_path / "m", then=lambda y: tf.nn.softmax(y * 1e-12))
    done = slowpath_command("cast", path, "-o", tmp_path / "cast", "--runs", 2)
    assert (done.returncode, half_op_types(tmp_path / "cast")) == (0, set())
    assert "unproven" in done.stdout
    report = slowpath.fix(path, output=tmp_path / "fixed", keep_slower=True, runs=2)
    assert [(each.kept, each.outputs.verdict) for each in report.rewrites] == [(False, "unproven")]
    assert digest(tmp_path / "fixed") == digest(path)


def test_fix_chains_rules_on_a_frozen_graph(tmp_path):
    def build():
        x = tf.cast(v1.placeholder("float32", (None, 64, 8), "x"), "float16")
        y = tf.nn.conv1d_transpose(x, tf.constant(noise(9, 2, 8), "float16"), [tf.shape(x)[0], 128, 2], 2)
        tf.cast(y, "float32", name="y")

    path, x = freeze(build, tmp_path / "m.pb"), noise(5, 64, 8)
    report = slowpath.fix(path, output=tmp_path / "out.pb", keep_slower=True, runs=2)
    assert [each.name for each in report.rewrites if each.kept] == [
        "cast-to-float32",
        "transposed-conv-as-conv",
    ]
    assert "Conv2DBackpropInput" not in op_types(tmp_path / "out.pb")
    assert relative_error(call_frozen(path, x), call_frozen(tmp_path / "out.pb", x)) < 5e-3


def test_a_model_that_keeps_state_is_verified_on_fresh_instances(tmp_path):
    total = tf.Variable(0.0)
    module = tf.Module()
    module.total = total
    module.step = tf.function(lambda x: tf.cast(tf.cast(x, "float16") * 3, "float32") + total.assign_add(1.0))
    module.twice = tf.function(lambda x: tf.cast(x, "float16") * 2)
    signatures = {
        "serving_default": module.step.get_concrete_function(spec(None, 4)),
        "twice": module.twice.get_concrete_function(spec(3)),
    }
    tf.saved_model.save(module, str(tmp_path / "m"), signatures)
    report = slowpath.cast(tmp_path / "m", output=tmp_path / "out", runs=2)
    assert report.outputs.verdict == "equal"
    assert not [caveat for caveat in report.caveats if "not verified" in caveat]
    assert tf.saved_model.load(str(tmp_path / "out")).total.numpy() == 0


def test_a_model_that_writes_files_runs_only_with_trust(tmp_path):
    def run(x):
        tf.io.write_file(str(tmp_path / "written"), "by the model")
        return x + 1

    path = save(run, spec(2), tmp_path / "m")
    with pytest.raises(slowpath.SlowpathError, match="--trust") as raised:
        slowpath.check(path)
    assert "WriteFile" in raised.value.report.op_counts
    assert not (tmp_path / "written").exists()
    assert slowpath.check(path, trust=True, runs=2).time
    assert (tmp_path / "written").exists()


def test_an_unregistered_op_leaves_the_heavy_ones_to_be_timed_alone(tmp_path):
    path = freeze(
        lambda: tf.math.erf(tf.matmul(v1.placeholder("float32", (None, 64)), noise(64, 64), name="heavy")),
        tmp_path / "m.pb",
        True,
    )
    path.write_bytes(path.read_bytes().replace(b"Erf", b"Own"))
    report = slowpath.check(path)
    assert (report.time, [op.name for op in report.ops]) == (None, ["heavy"])


@pytest.mark.parametrize("verb", ["check", "cast"])
def test_cut_off_variables_are_an_error(mixed, tmp_path, verb):
    shutil.copytree(mixed, tmp_path / "m")
    [data] = (tmp_path / "m/variables").glob("*.data-*")
    data.write_bytes(data.read_bytes()[:100])
    done = slowpath_command(verb, tmp_path / "m", *(["-o", tmp_path / "out"] if verb == "cast" else []))
    assert done.returncode == 2
    assert not (tmp_path / "out").exists()
