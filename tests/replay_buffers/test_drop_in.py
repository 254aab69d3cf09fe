"""A program for the stock buffers does the same after its import line has changed."""

import inspect

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.replay_buffers import episodic_replay_buffer as stock_episodic
from tf_agents.replay_buffers import reverb_replay_buffer as stock_reverb
from tf_agents.replay_buffers import tf_uniform_replay_buffer as stock_uniform

from tests import rows as R
from tfa_ext import replay_buffers as rb

SCALAR = tf.TensorSpec([])
STOCK = {
    rb.TFUniformReplayBuffer: stock_uniform.TFUniformReplayBuffer,
    rb.EpisodicReplayBuffer: stock_episodic.EpisodicReplayBuffer,
    rb.StatefulEpisodicReplayBuffer: stock_episodic.StatefulEpisodicReplayBuffer,
}
HOOKS = [
    "_add_batch",
    "_get_next",
    "_as_dataset",
    "_single_deterministic_pass_dataset",
    "_gather_all",
    "_num_frames",
    "_clear",
]


@pytest.fixture(autouse=True)
def no_bindings():
    yield
    gin.clear_config()


@pytest.mark.parametrize("ours", STOCK, ids=lambda cls: cls.__name__)
def test_every_call_that_stock_accepts_binds_to_the_same_names(ours):
    stock = STOCK[ours]
    public = [name for name in dir(stock) if not name.startswith("_")]
    assert [name for name in public if not hasattr(ours, name)] == []
    methods = [name for name in public if inspect.isfunction(getattr(stock, name))]
    assert len(methods) >= 6
    for name in ["__init__", *methods, *HOOKS]:
        wanted = list(inspect.signature(getattr(stock, name)).parameters.values())
        given = dict(inspect.signature(getattr(ours, name)).parameters)
        if (ours, name) == (rb.TFUniformReplayBuffer, "as_dataset"):
            # The next test covers this place.
            del given["sequence_preprocess_fn"]
        assert list(given)[: len(wanted)] == [parameter.name for parameter in wanted], name
        for parameter in wanted:
            mine = given.pop(parameter.name)
            assert mine.kind == parameter.kind, (name, mine)
            # Stock's episodic hook defaults to AUTOTUNE, and ours ignores the argument.
            if parameter.default is not parameter.empty and mine.name != "num_parallel_calls":
                stacks = mine.name == "time_stacked" and {mine.default, parameter.default} <= {
                    None,
                    True,
                }
                assert mine.default == parameter.default or stacks, (name, mine)
        assert all(extra.default is not extra.empty for extra in given.values()), name


def test_windows_of_the_episodic_buffer_hold_no_padding_unless_that_is_asked_for():
    def windows(**options):
        buffer = rb.EpisodicReplayBuffer(R.SPEC, seed=0, **options)
        R.fill(buffer, [[1, 4]], 7)
        drawn = R.to_rows(next(iter(buffer.as_dataset(100, 4)))[0])
        passed = buffer.as_dataset(None, 4, single_deterministic_pass=True)
        return {*drawn, *map(R.to_rows, passed)}

    stored = [row for (row,) in R.columns([[1, 4]], 7)]
    # The pass cuts all rows into pieces, the last of which is short.
    as_stock = {tuple(stored[start : start + 4]) for start in (0, 2, 3, 4)}
    assert windows() == as_stock
    assert R.padded(stored[:2], 4) in windows(pad_windows=True)


def test_a_bool_in_the_fourth_place_of_as_dataset_asks_for_the_pass():
    buffer = rb.TFUniformReplayBuffer(SCALAR, 1, jit_compile=False)
    buffer.add_batch(np.ones(1))
    for arguments, count in [((True,), 1), ((False,), 3), ((None, True), 1)]:
        assert len(list(buffer.as_dataset(None, None, None, *arguments).take(3))) == count
    with pytest.raises(NotImplementedError, match="dataset.map"):
        buffer.as_dataset(None, None, None, lambda rows: rows)


@pytest.mark.quick
@pytest.mark.parametrize("uniform", [rb.TFUniformReplayBuffer, stock_uniform.TFUniformReplayBuffer])
def test_stock_selectors_and_scopes_hold_and_explicit_arguments_win(uniform):
    gin.parse_config("""
        ROWS = 7
        TFUniformReplayBuffer.max_length = %ROWS
        tf_agents.replay_buffers.tf_uniform_replay_buffer.TFUniformReplayBuffer.batch_size = 2
        eval/TFUniformReplayBuffer.max_length = 3
        TFUniformReplayBuffer.as_dataset.sample_batch_size = 5
        SequenceReplayBuffer.max_length = 99
    """)
    assert uniform(SCALAR).capacity == uniform(SCALAR, gin.REQUIRED).capacity == 14
    assert uniform(SCALAR, max_length=gin.REQUIRED).capacity == 14
    assert uniform(SCALAR, 1, 1000).capacity == uniform(SCALAR, 1, max_length=1000).capacity == 1000
    with gin.config_scope("eval"):
        assert uniform(SCALAR).capacity == 6
    assert uniform(SCALAR).as_dataset().element_spec[0].shape == [5]
    with pytest.raises(RuntimeError, match="Required.*data_spec"):
        uniform(gin.REQUIRED)


def test_our_own_arguments_and_classes_are_configurable():
    gin.parse_config("""
        EpisodicReplayBuffer.capacity = 5
        ExtEpisodicReplayBuffer.thread_safe = False
        ExtTFUniformReplayBuffer.thread_safe = False
        PrioritizedSequenceReplayBuffer.max_length = 4
    """)
    episodic = rb.EpisodicReplayBuffer(R.SPEC)
    assert (episodic.capacity, episodic.thread_safe) == (5, False)
    assert not rb.TFUniformReplayBuffer(SCALAR, 1).thread_safe
    assert rb.PrioritizedSequenceReplayBuffer(R.SPEC, 2).capacity == 8
    for cls in (getattr(rb, name) for name in rb.__all__):
        if inspect.isclass(cls) and not issubclass(cls, tuple):
            assert gin.get_configurable(cls) is cls
    for cls in (*list(STOCK.values())[:2], stock_reverb.ReverbReplayBuffer):
        assert gin.get_configurable(cls.__name__) is cls


def recording(cls):
    """A subclass whose hooks note their calls."""

    def hook(name):
        def call(self, *args, **kwargs):
            calls.append((name, len(args), sorted(kwargs)))
            return getattr(cls, name)(self, *args, **kwargs)

        return call

    calls = []
    return type("Recording", (cls,), {name: hook(name) for name in HOOKS}), calls


@pytest.mark.parametrize("ours", [rb.TFUniformReplayBuffer, rb.EpisodicReplayBuffer])
def test_a_subclass_sees_the_hook_calls_that_it_sees_in_stock(ours):
    def calls_of(cls):
        subclass, calls = recording(cls)
        uniform = ours is rb.TFUniformReplayBuffer
        buffer = subclass(R.SPEC, 1) if uniform else subclass(R.SPEC)
        ids = () if uniform else (tf.constant([-1], tf.int64),)
        buffer.add_batch(
            tf.nest.map_structure(tf.constant, R.to_trajectory(R.episode(1)[:1])), *ids
        )
        for _ in range(2):
            buffer.num_frames()
            buffer.get_next()
            buffer.as_dataset()
        buffer.as_dataset(single_deterministic_pass=True)
        buffer.gather_all()
        buffer.clear()
        return calls

    assert calls_of(ours) == calls_of(STOCK[ours])


def test_a_hook_may_branch_on_tensors_and_call_other_methods():
    class Scaled(rb.TFUniformReplayBuffer):
        def _get_next(self, *args, **kwargs):
            values, info = super()._get_next(*args, **kwargs)
            if self.num_frames() > 1:
                values *= self._max_length
            return values, info

        def _gather_all(self):
            return super()._gather_all() + tf.cast(self.num_frames(), tf.float32)

    buffer = Scaled(SCALAR, 1, 10, jit_compile=False)
    iterator = iter(buffer.as_dataset())
    for wanted in (1, 10):
        buffer.add_batch(np.ones(1))
        assert next(iterator)[0] == buffer.get_next()[0] == wanted
    assert buffer.gather_all().numpy().tolist() == [[3, 3]]


@pytest.mark.parametrize("cls", [rb.SequenceReplayBuffer, rb.PrioritizedSequenceReplayBuffer])
def test_clearing_all_variables_leaves_those_of_a_new_buffer(cls):
    used, new = (cls(R.SPEC, 1, 9, stride=2, seed=0) for _ in range(2))
    R.fill(used, [[3]], 5)
    assert used.can_sample(2)
    R.fill(used, [[3]], 2)
    used._clear(clear_all_variables=True)
    assert used.num_frames() == 0
    for variable, fresh in zip(used.variables(), new.variables()):
        # Keys go on counting, so that an old one matches no new window.
        if "first_key" not in variable.name:
            np.testing.assert_array_equal(variable, fresh)
