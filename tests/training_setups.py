"""A tiny run that several tests repeat, here and in other processes: `python training_setups.py OUT HOW`."""

import sys

from scenes import scene

import oto_tf
from oto_tf.architecture import Architecture

TINY = Architecture("RR", bands=3, width=8, depths=(1, 1), tail=1, compact=True)
WITH_BATCH_NORM = Architecture("R", width=4, depths=(1,), tail=0)
QUICK = {"batch": 4, "patch": 32, "precision": "float32", "workers": 1}


def run(out, **options):
    # The paper's loss has large gradients, so each of its steps is clipped.
    options = {"arch": WITH_BATCH_NORM, "recipe": "paper", "steps": 8, "reuse": 2, **QUICK} | options
    return oto_tf.train([scene(200, 160)], out, "jpeg:10", **options)


def backbone_file(path):
    """As in keras.applications: bare operations among the layers, and batch normalisation."""
    import keras

    keras.utils.set_random_seed(0)
    inputs = keras.Input((224, 224, 3))
    x = keras.applications.mobilenet_v2.preprocess_input(inputs)
    for width in (4, 5):
        x = keras.layers.BatchNormalization()(keras.layers.Conv2D(width, 3, 2, "same")(x))
        x = x * keras.ops.sigmoid(x)
    keras.Model(inputs, x).save(path)
    return path


if __name__ == "__main__":
    out, how = sys.argv[1:]
    if how == "mirrored":
        import tensorflow as tf

        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        run(out, strategy=strategy)
        muon = {"arch": TINY, "recipe": "muon", "downstream": backbone_file(out.replace(".keras", "-backbone.keras"))}
        run(out.replace(".keras", "-muon.keras"), strategy=strategy, **muon)
    elif how == "until-killed":
        import os
        import signal

        run(out, checkpoint_seconds=1e-6, progress=lambda at: at.step > 1 and os.kill(os.getpid(), signal.SIGKILL))
    else:
        run(out, resume=how == "resume")
