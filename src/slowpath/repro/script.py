"""The script that times one op alone. Whatever comes from a model enters it only through repr()."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from slowpath.formats.litert import weights
from slowpath.formats.litert.model import LiteRTModel
from slowpath.formats.model import Model, fixed_value, shape_or_refuse
from slowpath.formats.tensorflow.model import TensorFlowModel
from slowpath.formats.tensorflow.raw_ops import RawCall
from slowpath.graph.mutable import Lowering
from slowpath.graph.shapes import Shapes
from slowpath.graph.view import Op, Tensor, is_float
from slowpath.processes.worker import Settings
from slowpath.results.errors import Reason, Refusal

SCRIPT = '''\
"""Times one op alone, with random weights. It needs only NumPy and the runtime."""

import os
import subprocess
import sys
import time

import numpy as np


{functions}

SIDES = [
{sides}
]

if len(sys.argv) > 1:
    call = SIDES[int(sys.argv[1])][1]()
    times, end = [], time.time() + 2
    while len(times) < 6 or time.time() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    print(1000 * np.median(times[2:]))
else:  # a process for each side, since switches are process-wide
    for number, (label, _, variables) in enumerate(SIDES):
        command = [sys.executable, __file__, str(number)]
        printed = subprocess.check_output(command, env=dict(os.environ, **variables))
        print("%s: %.3f ms" % (label, float(printed.split()[-1])), flush=True)
'''
TENSORFLOW = """\
    import tensorflow as tf

{setup}    op = tf.function(lambda {names}: tf.raw_ops.{type}({arguments}){compiled})
    return lambda: [y.numpy() for y in tf.nest.flatten(op({names}))]
"""
LITERT = """\
    try:
        from ai_edge_litert import interpreter as lite
    except ImportError:
        from {fallback} import interpreter as lite

    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), {file!r})
    interpreter = lite.Interpreter(path{options})
    interpreter.allocate_tensors()
    for fed in interpreter.get_input_details():
        values = {values}
        interpreter.set_tensor(fed["index"], np.asarray(values, fed["dtype"]))
    return interpreter.invoke
"""
LONGEST_LITERAL = 16


@dataclass(frozen=True)
class Probe:
    """One op, run one way. `runtime` and `release` are those of the worker that measured it."""

    label: str
    model: Model
    op: Op
    shapes: Shapes
    settings: Settings
    runtime: str
    release: tuple[int, ...]
    xla: bool = False
    dtype: str | None = None
    lowering: Lowering | None = None


def write_script(probes: Sequence[Probe], folder: Path) -> list[int]:
    """Writes repro.py, and any .tflite that it loads. Returns each probe's number among the script's sides.

    Raises Refusal if an op cannot run alone.
    """
    oldest = min(probe.release for probe in probes)
    is_standalone = any(probe.runtime == "tflite-runtime" for probe in probes)
    fallback = "tflite_runtime" if is_standalone else "tensorflow.lite.python"
    sides: dict[tuple[str, str], Probe] = {}
    numbers = []
    for probe in probes:
        body = (
            _tensorflow(probe, oldest)
            if isinstance(probe.model, TensorFlowModel)
            else _litert(probe, folder, fallback)
        )
        key = (body, repr(probe.settings.variables))
        # Sides that differ only in their interpreter are one side, run in each.
        sides[key] = replace(probe, label=probe.op.type) if key in sides else probe
        numbers.append(list(sides).index(key))
    functions = [f"def side_{number}():\n{body}" for number, (body, _) in enumerate(sides)]
    rows = [
        f"    ({probe.label!r}, side_{number}, {variables}),"
        for number, ((_, variables), probe) in enumerate(sides.items())
    ]
    script = SCRIPT.format(functions="\n\n".join(functions), sides="\n".join(rows))
    (folder / "repro.py").write_text(script, encoding="utf-8")
    return numbers


def _tensorflow(probe: Probe, oldest: tuple[int, ...]) -> str:
    assert isinstance(probe.model, TensorFlowModel)
    op, call = probe.op, probe.model.raw_call(probe.op)
    inputs: list[Tensor] = op.inputs
    if probe.lowering and op.conv:  # the plain convolution that this one transposes does the same FLOPs
        call, inputs = (
            RawCall("Conv2D", ("input", "filter"), call.attributes),
            [op.outputs[0], op.conv.filter],
        )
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


def _litert(probe: Probe, folder: Path, fallback: str) -> str:
    scratch = folder / "cut.tflite"
    cut = probe.model.cut_out(probe.op, probe.shapes, scratch, probe.lowering)
    assert isinstance(cut.model, LiteRTModel)
    path = cut.model.edited_copy(
        weights.randomize, folder / f"op_{len(list(folder.glob('op_*')))}.tflite"
    ).path
    scratch.unlink()
    for earlier in sorted(folder.glob("op_*")):
        if earlier != path and earlier.read_bytes() == path.read_bytes():
            path.unlink()
            path = earlier
            break
    options = ""
    if probe.settings.threads:
        options += f", num_threads={probe.settings.threads}"
    if probe.settings.xnnpack is False:
        options += ", experimental_op_resolver_type=lite.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    values, fixed = (
        'np.random.standard_normal(fed["shape"])',
        {name: each.tolist() for name, each in cut.fixed.items()},
    )
    return LITERT.format(
        fallback=fallback,
        file=path.name,
        options=options,
        values=f'{fixed!r}.get(fed["name"], {values})' if fixed else values,
    )
