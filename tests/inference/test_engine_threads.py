"""One graph serves many threads, here and in a model server."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from scenes import scene
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.grappler import tf_optimizer

import oto_tf
from oto_tf.codecs import JPEG
from oto_tf.inference import models

pytestmark = pytest.mark.usefixtures("keras_engine")


def trained(code, fusion):
    """Zero biases would be optimised away, and the fusion with them."""
    model = oto_tf.OTO(code, width=2, fusion=fusion)
    model.set_weights([weight + 0.1 for weight in model.get_weights()])
    return model


MODELS = {
    "pretrained": lambda: "jpeg-fast",
    "sum": lambda: trained("DR", "sum"),
    "linear": lambda: trained("DC", "linear"),
}


@pytest.mark.parametrize("name", MODELS)
def test_no_sum_is_fused_into_the_kernel_that_is_not_thread_safe(name):
    frozen = convert_variables_to_constants_v2(models.resolve(MODELS[name]()).engine()._traced("uint8", 3))
    graph = frozen.graph.as_graph_def()
    for node in graph.node:
        node.device = "/device:CPU:0"
    meta = tf.compat.v1.train.export_meta_graph(graph_def=graph, graph=frozen.graph)
    meta.collection_def["train_op"].node_list.value.append(frozen.outputs[0].op.name)
    fused = [
        node.attr["fused_ops"].list.s for node in tf_optimizer.OptimizeGraph(tf.compat.v1.ConfigProto(), meta).node
    ]
    assert any(b"BiasAdd" in steps for steps in fused)
    assert not any(b"Add" in steps for steps in fused)


def test_threads_get_their_own_results():
    engine, (step,) = models.resolve("jpeg-fast").engine(), JPEG(50).passes(3, np.dtype("uint8"))
    images = [np.roll(scene(32, 32), shift, 0)[None] for shift in range(4)]
    expected = [engine.run(image, step.parameters) for image in images]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda index: engine.run(images[index % 4], step.parameters), range(1000))
        assert all(np.array_equal(result, expected[index % 4]) for index, result in enumerate(results))
