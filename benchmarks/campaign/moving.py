"""Designs whose time goes to ops that only move values, and that XNNPACK refuses."""

import tensorflow as tf
from cases import pick, write
from distributions import IMAGES, SIGNALS
from layers import activated, conv, levelled


def _mirrored_conv(net, x, filters, taps):
    front, mode = (taps - 1) // 2, net.pick("REFLECT", "SYMMETRIC")
    pads = [(0, 0), *[(front, taps - 1 - front)] * 2, (0, 0)]
    return net.biased(
        tf.nn.conv2d(tf.pad(x, pads, mode), net.weights(taps, taps, x.shape[-1], filters), 1, "VALID")
    )


def mirror_padded(random, folder):
    natural = pick(random, IMAGES)

    def model(net, x):
        y = activated(net, _mirrored_conv(net, levelled(net, x, natural), 8, net.pick(3, 4, 9)))
        return _mirrored_conv(net, y, 3, net.pick(2, 3, 7))

    return write(random, folder, model, (1, 64, 48, 3), natural, "tflite", free=(0, 1, 2), declares=False)


def upsampled_to_a_skip(random, folder):
    natural = pick(random, IMAGES)

    def model(net, x):
        skip, factor = conv(net, levelled(net, x, natural), net.pick(1, 2, 4), 1), net.pick(2, 3, 4, 5)
        small = conv(net, tf.nn.avg_pool2d(skip, factor, factor, "VALID"), skip.shape[-1], 1)
        options = net.pick({}, {"half_pixel_centers": True}, {"align_corners": True})
        return skip + tf.raw_ops.ResizeNearestNeighbor(images=small, size=skip.shape[1:3], **options)

    return write(random, folder, model, (1, 96, 96, 3), natural, "tflite", free=(0, 1, 2), declares=False)


def channels_apart(random, folder):
    natural = pick(random, SIGNALS)

    def model(net, x):
        y = conv(net, levelled(net, x, natural), 6, 3)
        match net.pick("unstack", "split", "index", "gather", "tile"):
            case "unstack":
                return tf.stack([at * each for at, each in enumerate(tf.unstack(y, axis=-1), 2)], -1)
            case "split":
                first, second, third = tf.split(y, [1, 2, 3], -1)
                return tf.concat([third, first, 2 * second, -first, first * first, abs(second)], -1)
            case "index":
                return y[:, :-1, 0] * y[:, 1:, net.pick(1, -1)]
            case "gather":
                return tf.gather(y, net.random.permutation(6), axis=-1)
        return tf.tile(y[..., :1], [1, 1, net.pick(3, 9)])

    return write(random, folder, model, (1, 4096, 2), natural, "tflite", free=(0, 1), declares=False)


DESIGNS = (mirror_padded, upsampled_to_a_skip, channels_apart)
