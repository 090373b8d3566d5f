import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.command import noise
from support.litert import run
from support.lossy import in_int8
from support.patterns import Net, whole
from support.regions import conv_options

from slowpath.formats.litert import flatbuffer, releases, versions
from slowpath.formats.litert.emitter import OP_TYPES
from slowpath.formats.recognise import read_model
from slowpath.graph.layout import op_types


def declaring(path, release):
    tree = flatbuffer.parse(path)
    tree.buffers.append(schema.BufferT(np.frombuffer(release.encode().ljust(16, b"\0"), np.uint8)))
    tree.metadata = [schema.MetadataT("min_runtime_version", len(tree.buffers) - 1)]
    flatbuffer.write(tree, path.with_name("declared.tflite"))
    return path.with_name("declared.tflite")


def test_every_op_that_an_edit_can_write_has_its_releases():
    movable = {
        *op_types.ELEMENTWISE,
        *op_types.AXES_INPUT,
        *op_types.ROWS_BY_AXIS,
        *op_types.ON_THE_LAST_AXIS,
    }
    written = {*OP_TYPES.values(), *filter(str.isupper, movable), *versions.BY_TYPE}
    assert written <= set(releases.FIRST_RELEASES) <= set(flatbuffer.OP_NAMES.values())


@pytest.mark.parametrize(
    ("dtype", "shape", "version", "release"),
    [
        ("float32", (2, 3), 1, (1, 5, 0)),
        ("int8", (2, 3), 2, (1, 14, 0)),
        ("int16", (2, 3), 3, (2, 4, 0)),
        ("float32", (1, 1, 1, 2, 3), 4, (2, 6, 0)),
    ],
)
@pytest.mark.parametrize("is_declared", [False, True])
def test_a_new_pad_raises_the_release(tmp_path, dtype, shape, version, release, is_declared):
    net, padded = Net(*shape, dtype=dtype), (*shape[:-1], 4)
    path = net.save(tmp_path, net.add("RESHAPE", net.x, whole(shape), dtype=dtype))
    model, amounts = read_model(declaring(path, "1.5.0") if is_declared else path), [(0, 0)] * len(shape)
    [op], amounts[-1], target = model.ops, (0, 1), tmp_path / "after.tflite"
    assert (
        model.write_replaced({op: lambda graph: graph.pad(graph.read(op.inputs[0]), amounts)}, target) == ()
    )

    tree = flatbuffer.parse(target)
    assert [code.version for code in tree.operatorCodes] == [version]
    assert (model.needed_release, read_model(target).needed_release) == ((1, 5, 0), release)
    if is_declared and version > 1:
        assert bytes(tree.buffers[tree.metadata[0].buffer].data).rstrip(b"\0") == b"%d.%d.%d" % release
    assert run(target, noise(*shape).astype(dtype)).shape == padded


def test_a_file_that_declares_nothing_needs_what_its_ops_do(tmp_path):
    net = Net(2, 3)
    path = net.save(tmp_path, net.add("GELU", net.x))
    assert read_model(path).needed_release == (2, 9, 0)
    assert read_model(declaring(path, "2.14.0")).needed_release == (2, 14, 0)


def test_quantized_ops_declare_their_int8_versions(tmp_path):
    net = Net(1, 4, 4, 2)
    y = net.add("CONV_2D", net.x, noise(2, 1, 1, 2), noise(2), options=conv_options())
    new = in_int8(net.save(tmp_path, y), noise(1, 4, 4, 2))
    codes = flatbuffer.parse(new).operatorCodes
    assert {("CONV_2D", 3), ("DEQUANTIZE", 2)} <= {(flatbuffer.op_type(code), code.version) for code in codes}
    assert read_model(new).needed_release == (1, 14, 0)
