import os
import re

import pytest
import tensorflow as tf

from tfa_ext._tf import _devices


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for the driver's tool is a shell script")
@pytest.mark.parametrize(
    ("tool", "visible", "expected"),
    [
        (None, "0", "Training on the CPU.$"),
        ("echo No devices were found; exit 6", "0", "Training on the CPU.$"),
        ("echo Tesla T4", "0", "Tesla T4, that TensorFlow cannot use.*gpu"),
        ("echo Tesla T4", "-1", "CUDA_VISIBLE_DEVICES hides"),
    ],
)
def test_an_idle_card_is_named(tool, visible, expected, tmp_path, monkeypatch):
    if tool:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{tool}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    with tf.device("CPU"):
        assert re.search(expected, _devices.describe([tf.Variable(1.0)]))
