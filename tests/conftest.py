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
    # Graphs are large and full of cycles. Collecting them at a few fixed points costs far less
    # than Python's own schedule, which would go through the live ones again and again.
    gc.disable()
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def modules_leave_no_garbage():
    yield
    gc.collect()
    gc.freeze()


def pytest_runtest_logfinish():
    gc.collect(0)
