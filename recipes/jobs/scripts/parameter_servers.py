"""Train with the parameter servers and workers in TF_CONFIG: parameter_servers.py LOGDIR

It uses a graph, because Keras fails with ParameterServerStrategy in TensorFlow 2.0 and in Keras 3.
"""

import json
import os
import sys

import images
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
config = json.loads(os.environ["TF_CONFIG"])
cluster, kind, index = tf.train.ClusterSpec(config["cluster"]), config["task"]["type"], config["task"]["index"]
server = tf.distribute.Server(cluster, job_name=kind, task_index=index)
if kind == "ps":
    server.join()

own = "/job:worker/task:{}".format(index)
with tf.device(tf.train.replica_device_setter(worker_device=own, cluster=cluster)):
    inputs, labels = tf.placeholder(tf.float32, (None, images.FEATURES)), tf.placeholder(tf.int64, (None,))
    hidden = tf.nn.relu(inputs @ tf.get_variable("w1", (images.FEATURES, 128)) + tf.get_variable("b1", (128,)))
    scores = hidden @ tf.get_variable("w2", (128, images.CLASSES))
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=scores))
    learn, summary = tf.train.AdamOptimizer().minimize(loss), tf.summary.scalar("loss", loss)

# By default a worker would need all other workers to keep running, and would check for the first one only every 30 s.
settings = tf.ConfigProto(device_filters=["/job:ps", own])
manager = tf.train.SessionManager(ready_op=tf.report_uninitialized_variables(), recovery_wait_secs=0.5)
if index == 0:
    session = manager.prepare_session(server.target, tf.global_variables_initializer(), config=settings)
else:
    session = manager.wait_for_session(server.target, config=settings)
with tf.summary.FileWriter(os.path.join(sys.argv[1], str(index))) as writer:
    for step, batch in enumerate(images.batches(index, cluster.num_tasks("worker"))):
        writer.add_summary(session.run([learn, summary], {inputs: batch[0], labels: batch[1]})[1], step)
test = images.test_set()
images.conclude(session.run(scores, {inputs: test[0]}), test[1])
