"""What a training step costs on the CPU, in parts, as multiples of the forward pass.

    python benchmarks/step_cost.py DATA [--arch fast] [--codec jpeg] [--precision auto]

It counts CPU-seconds of all threads, so other work on the machine changes the figures little.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from oto_tf import codecs
from oto_tf.backend import start_keras
from oto_tf.geo.read.sources.training_files import clean_images
from oto_tf.training import Settings
from oto_tf.training.records import Records


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    for _ in range(2):
        work()
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--arch", default="fast")
    parser.add_argument("--codec", default="jpeg")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--repeats", type=int, default=48)
    options = parser.parse_args()

    start_keras()
    import tensorflow as tf

    from oto_tf.training.drivers import TensorFlowDriver
    from oto_tf.training.run import Run

    driver, settings = TensorFlowDriver(), Settings(arch=options.arch, precision=options.precision)
    records = Records(Path(tempfile.gettempdir(), "unwritten.keras"))
    run = Run(clean_images(options.data), codecs.parse(options.codec), settings, driver, records, print)
    stream = run.batches.stream(0, range(run.plan.batch))
    batch = next(stream)
    costs = {"reading and augmenting": cpu_seconds(lambda: next(stream), 4 * options.repeats)}
    stream.close()

    tensors = {name: tf.constant(value) for name, value in batch.items()}
    inputs = {"pixels": tf.cast(tensors["clean"], "float32")} | {n: tensors[n] for n in run.restorer.parameters}
    weights = [weight.value for weight in run.objective.trainable_weights]

    def gradients(batch: dict) -> list:
        with tf.GradientTape() as tape:
            loss = run.objective(batch, training=True)
        return tape.gradient(loss, weights)

    def traced(function: Callable, argument: dict) -> float:
        graph = tf.function(function, autograph=False)
        return cpu_seconds(lambda: graph(argument), options.repeats)

    forward = traced(lambda inputs: run.restorer(inputs, training=True), inputs)
    loss, backward = traced(lambda batch: run.objective(batch, training=True), tensors), traced(gradients, tensors)
    step = cpu_seconds(lambda: driver.run(itertools.repeat(batch), 1), options.repeats)
    costs |= {"simulated codec and loss": loss - forward, "forward": forward, "backward": backward - loss}
    costs |= {"optimiser": step - backward, "whole step": step + costs["reading and augmenting"]}
    for name, cost in costs.items():
        print(f"{name:26}{1000 * cost:7.1f} ms{cost / forward:7.2f} x forward")


if __name__ == "__main__":
    main()
