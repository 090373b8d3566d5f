import os
from ai_edge_litert.interpreter import Interpreter

path = os.path.join(os.path.dirname(os.path.abspath(__file__)), 'model.tflite')
interpreter = Interpreter(path)
allocated = {}
INPUTS, OUTPUTS = {'x': 0}, {'up': 3}


def predict(inputs):
    shapes = {index: inputs[name].shape for name, index in INPUTS.items()}
    if shapes != allocated:  # allocating takes time, and can reset a model's state
        allocated.clear()
        for index, shape in shapes.items():
            interpreter.resize_tensor_input(index, shape)
        interpreter.allocate_tensors()
        allocated.update(shapes)
    for name, index in INPUTS.items():
        interpreter.set_tensor(index, inputs[name])
    interpreter.invoke()
    return {name: interpreter.get_tensor(index) for name, index in OUTPUTS.items()}
