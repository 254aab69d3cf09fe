"""What must be set before the tests import TensorFlow."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests' graphs are tiny: optimising their machine code, or splitting an op, only costs time.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# On processors that turn it on, oneDNN's pass over each graph takes a quarter of the tests' time.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")

import tfa_ext  # noqa: F401  (selects Keras 2)
