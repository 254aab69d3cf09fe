import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The tests' graphs are tiny: optimising their machine code, or splitting an op, only costs time.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")

import tfa_ext  # noqa: F401  (selects Keras 2, so it comes before TensorFlow)

# isort: split
import hypothesis
import pytest
import tensorflow as tf

# The second device is for replicas, and for buffers that are not on the first.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

# These passes cost more than they save here. The commands' and examples' tests keep them.
_PASSES = ("constant_folding", "arithmetic_optimization", "remapping", "layout_optimizer")
tf.config.optimizer.set_experimental_options(dict.fromkeys(_PASSES, False))

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.explicit, hypothesis.Phase.generate],
    max_examples=int(os.environ.get("TFA_EXT_EXAMPLES", 20)),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    tf.keras.utils.set_random_seed(0)


def pytest_collection_finish():
    gc.set_threshold(50_000, 20, 20)
    gc.freeze()


def pytest_runtest_logfinish():
    # Collecting the graphs that tests leave behind would take minutes, so they stay.
    gc.freeze()
