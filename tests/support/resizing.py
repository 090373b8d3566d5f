"""What a .tflite answers after resize_tensor_input."""

from itertools import product

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from hypothesis import strategies as st

from support.command import noise
from support.litert import run

RESOLVERS = (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def answers(path, x):
    """With XNNPACK and without; resized before the first call, and after it. None stands for an error."""
    for resolver, has_run in product(RESOLVERS, (False, True)):
        interpreter = Interpreter(model_path=str(path), experimental_op_resolver_type=resolver)
        [given] = interpreter.get_input_details()
        try:
            for each in [noise(*given["shape"]), x][not has_run :]:
                interpreter.resize_tensor_input(given["index"], each.shape)
                interpreter.allocate_tensors()
                interpreter.set_tensor(given["index"], each)
                interpreter.invoke()
        except RuntimeError:
            yield None
        else:
            yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def assert_follows(original, new, *shapes):
    """`original` may be the same layer, declared at other sizes."""
    for x in (noise(*shape) for shape in shapes):
        expected = run(original, x, xnnpack=False)
        for actual in answers(new, x):
            np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max(), strict=True)


def assert_fails(new, *shapes):
    for shape in shapes:
        assert [each is None for each in answers(new, noise(*shape))] == [True] * 4, shape


def pairs(least, most):
    return st.tuples(*[st.integers(least, most)] * 2)


def others(shape):
    """Each size past the first doubled, halved and one more, and two sizes traded at the same count."""
    for axis in range(1, len(shape)):
        for size in {2 * shape[axis], shape[axis] // 2, shape[axis] + 1} - {0}:
            yield (*shape[:axis], size, *shape[axis + 1 :])
    yield (shape[0], shape[1] // 2, shape[2] * 2, *shape[3:])
