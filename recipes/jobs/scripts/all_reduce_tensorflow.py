"""Train one model on every worker in TF_CONFIG, with summed gradients: all_reduce_tensorflow.py LOGDIR"""

import os
import sys
from typing import Any

import images
import model
import tensorflow as tf

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
strategy = getattr(
    tf.distribute, "MultiWorkerMirroredStrategy", tf.distribute.experimental.MultiWorkerMirroredStrategy
)()
with strategy.scope():
    network, optimizer = model.make(), tf.keras.optimizers.Adam()


# This uses a custom training loop, because `fit` fails with this strategy in Keras 3.
def one_step(*batch: Any) -> Any:
    run = getattr(strategy, "run", None) or strategy.experimental_run_v2
    losses = run(lambda: model.learn(network, optimizer, batch[0], batch[1], strategy.num_replicas_in_sync))
    return strategy.experimental_local_results(losses)[0]


learn = tf.function(one_step)
with tf.summary.create_file_writer(os.path.join(sys.argv[1], str(rank))).as_default():
    for step, batch in enumerate(images.batches(rank, size)):
        model.note(learn(*map(tf.constant, batch)), step)
    tf.summary.flush()
inputs, labels = images.test_set()
images.conclude(network(inputs).numpy(), labels)
