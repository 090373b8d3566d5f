"""Quantized models as they are published: with ops that XNNPACK takes only in float, and in uint8."""

import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from cases import Case, pick, write
from distributions import IMAGES, UNIT
from layers import conv, depthwise, levelled
from support.quantized import Quantized


def int8_with_float_ops(random, folder):
    natural, shape = pick(random, IMAGES), (1, 16, 16, 3)
    rows = [natural.draw(random, shape) for _ in range(24)]

    def quantize(converter):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([row] for row in rows)

    def model(net, x):
        y = net.biased(conv(net, levelled(net, x, natural), 16))
        y = net.biased(depthwise(net, y * tf.nn.relu6(y + 3) / 6, 3, 1))
        y = net.pick(tf.abs, tf.nn.gelu, lambda y: tf.nn.avg_pool2d(y, 2, 1, "SAME"))(y)
        return net.pick(tf.identity, tf.nn.softmax)(net.biased(conv(net, y, 8, 1)))

    return write(random, folder, model, shape, natural, "tflite", quantize=quantize)


def legacy_uint8(random, folder):
    net, width = Quantized("uint8", 12), pick(random, [8, 16])
    x, y = net.enter(3)

    def layer(kind, source, name):
        zero = int(random.integers(60, 200))
        return net.layer(kind, source, width, name, zero=zero, low=pick(random, [0, -4]))

    y = layer("CONV_2D", y, "first")
    sides = [layer("DEPTHWISE_CONV_2D", net.pool(y, "pooled"), "left"), layer("CONV_2D", y, "right")]
    y = net.op("CONCATENATION", sides, net.activation("joined", 2 * width), schema.ConcatenationOptionsT(3))
    y = layer(pick(random, ["CONV_2D", "FULLY_CONNECTED"]), y, "last")
    return Case(net.write(folder / "model.tflite", [x], [net.leave(y)]), (1, 12, 12, 3), UNIT)


DESIGNS = (int8_with_float_ops, legacy_uint8)
