"""SSD's targets, computed with TensorFlow as an independent judge."""

import tensorflow as tf

from shardsmith.ssd.boxes import default_boxes


def iou(first, second):
    top, left, bottom, right = tf.split(first, 4, axis=1)
    other_top, other_left, other_bottom, other_right = tf.unstack(second, 4, axis=1)
    height = tf.nn.relu(tf.minimum(bottom, other_bottom) - tf.maximum(top, other_top))
    shared = height * tf.nn.relu(tf.minimum(right, other_right) - tf.maximum(left, other_left))
    areas = (bottom - top) * (right - left) + (other_bottom - other_top) * (other_right - other_left)
    return tf.math.divide_no_nan(shared, areas - shared)


def encode(boxes, classes):
    """Codes and classes, as `shardsmith.ssd.boxes.encode` gives them."""
    defaults = tf.constant(default_boxes())
    overlaps = iou(boxes, defaults)
    claims = tf.one_hot(tf.argmax(overlaps, axis=1), len(defaults))
    claimed = tf.reduce_max(claims, axis=0) > 0
    owners = tf.where(claimed, tf.argmax(claims, axis=0), tf.argmax(overlaps, axis=0))
    matched = claimed | (tf.reduce_max(overlaps, axis=0) >= 0.5)
    own = tf.gather(boxes, owners)
    sizes, default_sizes = own[:, 2:] - own[:, :2], defaults[:, 2:] - defaults[:, :2]
    shifts = (own[:, :2] + sizes / 2) - (defaults[:, :2] + default_sizes / 2)
    sizes, default_sizes = sizes + 1e-8, default_sizes + 1e-8
    codes = tf.concat([10 * shifts / default_sizes, 5 * tf.math.log(sizes / default_sizes)], axis=1)
    return tf.where(matched[:, None], codes, 0.0), tf.where(matched, tf.gather(classes, owners), 0)
