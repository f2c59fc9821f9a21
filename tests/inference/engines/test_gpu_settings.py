"""Settings that matter on a GPU, checked without one."""

import os

import pytest

from oto_tf import backend
from oto_tf.inference.engines.tensorflow import TensorFlowEngine


def test_gpu_memory_grows_whatever_the_log_level(monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    backend.start_keras()
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_float32_turns_tensor_float_32_off(precision, monkeypatch):
    import tensorflow as tf

    monkeypatch.setenv("OTO_PRECISION", precision)
    tf.config.experimental.enable_tensor_float_32_execution(True)
    TensorFlowEngine(restorer=None)
    assert tf.config.experimental.tensor_float_32_execution_enabled() == (precision == "auto")
