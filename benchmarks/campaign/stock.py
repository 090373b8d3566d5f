"""Model files on the stock runtimes, called as their users call them. Nothing here comes from slowpath."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

ERRORS = (RuntimeError, ValueError, TypeError, tf.errors.OpError)
LAST_BITS = 2.0**-22


def nudged(values, random):
    """Off in the last bits, as after another order of sums."""
    if values.dtype != np.float32:
        return values
    return np.float32(values * (1 + LAST_BITS * random.uniform(-1, 1, values.shape)))


def load(path):
    return Lite(path.read_bytes()) if path.suffix == ".tflite" else Function(path)


class Lite:
    def __init__(self, content):
        self._content = content
        self._tree = schema.Model.GetRootAs(content)

    @property
    def min_runtime_version(self):
        for at in range(self._tree.MetadataLength()):
            entry = self._tree.Metadata(at)
            if entry.Name() == b"min_runtime_version":
                text = self._tree.Buffers(entry.Buffer()).DataAsNumpy().tobytes().rstrip(b"\0")
                return tuple(int(part) for part in text.split(b".") if part)
        return ()

    def start(self, nudge=None, plain_kernels=False):
        """A function from an input to the outputs, in the saved state. `nudge` is for the weights."""
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if plain_kernels else OpResolverType.AUTO
        content = self._nudged(nudge) if nudge else self._content
        interpreter = Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=kernels)
        [port], outputs = interpreter.get_input_details(), interpreter.get_output_details()
        if interpreter.get_signature_list():
            named = interpreter.get_signature_runner().get_output_details()
            outputs = [named[name] for name in sorted(named)]
        shapes = []

        def call(x):
            if shapes[-1:] != [x.shape]:
                if shapes or x.shape != tuple(port["shape"]):
                    interpreter.resize_tensor_input(port["index"], x.shape)
                interpreter.allocate_tensors()
                shapes.append(x.shape)
            interpreter.set_tensor(port["index"], x.astype(port["dtype"]))
            interpreter.invoke()
            return [interpreter.get_tensor(each["index"]) for each in outputs]

        return call

    def _nudged(self, random):
        content = bytearray(self._content)
        tree = schema.Model.GetRootAs(content)
        for graph in map(tree.Subgraphs, range(tree.SubgraphsLength())):
            for tensor in map(graph.Tensors, range(graph.TensorsLength())):
                buffer = tree.Buffers(tensor.Buffer())
                # A lone number may be an exponent, which has to stay whole.
                if tensor.Type() == schema.TensorType.FLOAT32 and buffer.DataLength() > 4:
                    values = buffer.DataAsNumpy().view(np.float32)
                    values[:] = nudged(values, random)
        return bytes(content)


class Function:
    """A SavedModel's signature, or a Keras model's call."""

    min_runtime_version = None

    def __init__(self, path):
        if path.is_dir():
            self._owner = tf.saved_model.load(str(path))
            self._function = self._owner.signatures["serving_default"]
        else:
            library = tf_keras if path.suffix == ".h5" else keras
            self._owner = model = library.models.load_model(path, compile=False)
            spec = tf.TensorSpec(model.inputs[0].shape, model.inputs[0].dtype, "x")
            traced = tf.function(lambda x: {"y": model(x, training=False)}, autograph=False)
            self._function = traced.get_concrete_function(spec)
        self._saved = [(each, each.numpy()) for each in self._function.variables]
        [self._spec] = tf.nest.flatten(self._function.structured_input_signature)

    def start(self, nudge=None, plain_kernels=False):
        """It ends the use of the last one, as they share the variables. There is one set of kernels."""
        for variable, values in self._saved:
            variable.assign(nudged(values, nudge) if nudge else values)

        def call(x):
            if not self._spec.shape.is_compatible_with(x.shape):  # a signature does not always check
                raise ValueError(f"it takes {self._spec.shape}")
            outputs = self._function(tf.constant(x, self._spec.dtype))
            return [outputs[name].numpy() for name in sorted(outputs)]

        return call
