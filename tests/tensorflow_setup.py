"""What must be set before the tests import TensorFlow."""

import ctypes
import os
import platform

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests' graphs are tiny: optimising their machine code, or splitting an op, only costs time.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
)
# On processors that turn it on, oneDNN's pass over each graph takes a quarter of the tests' time.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
if platform.libc_ver()[0] == "glibc":
    # M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD: fewer page faults, by keeping what is freed.
    for option in (-1, 2**28), (-2, 2**26), (-3, 2**25):
        ctypes.CDLL(None).mallopt(*option)

import tfa_ext  # noqa: F401  (selects Keras 2)
