import gc
import os

import tests.tensorflow_setup  # noqa: F401

# isort: split
import hypothesis
import pytest
import tensorflow as tf

from tfa_ext.networks import _cells

DEFAULT_CELL = _cells.CELLS["taped"]

# The second device is for replicas, and for buffers that are not on the first.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
tf.debugging.disable_traceback_filtering()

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


@pytest.fixture
def exact_placement():
    tf.config.set_soft_device_placement(False)
    yield
    tf.config.set_soft_device_placement(True)


@pytest.fixture
def eagerly():
    """For a few calls on small inputs, which take less time than their trace would."""
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Spares most tests two things that would double the suite's time.

    The default cell takes five times as long to trace as an LRU. And TensorFlow's graph optimiser
    takes a third of all time, so only the quick tests, the default cell's and the commands have it.
    """
    is_default = item.get_closest_marker("default_cell") is not None
    _cells.CELLS["taped"] = DEFAULT_CELL if is_default else lambda size, **_: _cells.Lru(size)
    is_optimised = is_default or item.get_closest_marker("quick") is not None
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not is_optimised})


def pytest_collection_finish():
    # Graphs are large and full of cycles. Collecting them after each test costs far less
    # than Python's own schedule, which would go through the live ones again and again.
    gc.disable()
    gc.freeze()


def pytest_runtest_logfinish():
    gc.collect(0)
