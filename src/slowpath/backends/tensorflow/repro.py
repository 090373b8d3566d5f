"""One TensorFlow op in a reproduction. Whatever comes from a model enters only through repr()."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from slowpath.formats.model import fixed_value, shape_or_refuse
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.formats.tensorflow.raw_ops import RawCall
from slowpath.graph.view import Tensor, is_float
from slowpath.repro.script import Probe
from slowpath.results.errors import Reason, Refusal

TENSORFLOW = """\
    import tensorflow as tf

{setup}    op = tf.function(lambda {names}: tf.raw_ops.{type}({arguments}){compiled})
    return lambda: [y.numpy() for y in tf.nest.flatten(op({names}))]
"""
LONGEST_LITERAL = 16


def repro_side(probe: Probe, probes: Sequence[Probe], folder: Path) -> str:
    oldest = min(each.release for each in probes)
    assert isinstance(probe.model, TensorFlowModel)
    op, call = probe.op, probe.model.raw_call(probe.op)
    inputs: list[Tensor] = op.inputs
    if probe.lowering and op.conv:  # the plain convolution that this one transposes does the same FLOPs
        call = RawCall("Conv2D", ("input", "filter"), call.attributes)
        inputs = [op.outputs[0], op.conv.filter]
    setup = ["tf.compat.v1.enable_eager_execution()"] if oldest < (2,) else []
    if probe.settings.threads:
        setup.append(f"tf.config.threading.set_intra_op_parallelism_threads({probe.settings.threads})")
    names: list[str] = []
    values = []
    for tensor in inputs:
        fixed = fixed_value(op, tensor, probe.shapes)
        if fixed is None and is_float(tensor.dtype):
            noise = f"np.random.standard_normal({shape_or_refuse(tensor, probe.shapes)!r})"
            names.append(f"x{len(names)}")
            setup.append(f"{names[-1]} = tf.cast({noise}, {probe.dtype or tensor.dtype!r})")
            values.append(names[-1])
            continue
        fixed = tensor.read() if fixed is None and tensor.read else fixed
        if fixed is None or fixed.size > LONGEST_LITERAL:
            raise Refusal(Reason.DYNAMIC, "It reads sizes or indices that only the whole model can supply.")
        values.append(repr(fixed.tolist()))
    values = [f"[{', '.join(values)}]"] if call.takes_list else values
    arguments = [f"{name}={value}" for name, value in zip(call.arguments, values, strict=True)]
    arguments += [f"{name}={value!r}" for name, value in call.attributes.items()]
    return TENSORFLOW.format(
        setup="".join(f"    {line}\n" for line in setup),
        names=", ".join(names),
        type=call.type,
        arguments=", ".join(arguments),
        compiled=f", {'jit_compile' if oldest >= (2, 5) else 'experimental_compile'}=True"
        if probe.xla
        else "",
    )
