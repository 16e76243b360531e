"""The model for the Keras examples."""

from typing import Any

import images
import tensorflow as tf


def make() -> Any:
    layers = tf.keras.layers
    inputs = tf.keras.Input((images.FEATURES,))
    return tf.keras.Model(inputs, layers.Dense(images.CLASSES)(layers.Dense(128, activation="relu")(inputs)))


def learn(model: Any, optimizer: Any, inputs: Any, labels: Any, workers: int = 1) -> Any:
    """Run one training step. The workers' gradients are summed, so each uses only its share of the mean loss."""
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(inputs)))
        share = loss / workers
    optimizer.apply_gradients(zip(tape.gradient(share, model.trainable_variables), model.trainable_variables))
    return loss


def note(loss: Any, step: int) -> None:
    """Log the loss. tf.summary.scalar would need TensorBoard, which no longer comes with TensorFlow."""
    summary = tf.compat.v1.Summary(value=[{"tag": "loss", "simple_value": float(loss)}])
    tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step)
