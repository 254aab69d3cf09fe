"""`Run.predict`, and exports of a user's own policy."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, restart, time_step_spec

from tfa_ext import agents, policies
from tfa_ext.training import Run


class Two(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(
        card=gymnasium.spaces.Discrete(3), level=gymnasium.spaces.Box(-1, 1, (1,))
    )
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return ONE, {}

    def step(self, action):
        return ONE, 0.0, True, False, {}


ONE = {"card": 1, "level": np.float32([0.5])}
PAIR = {"card": [1, 2], "level": [[0.5], [-0.5]]}


@pytest.fixture(scope="module")
def run():
    with Run("recurrent_dqn", Two, rnn_sizes=(8,), verbose=False) as run:
        yield run


@pytest.mark.quick
def test_one_row_starts_anew_while_another_goes_on(run):
    _, fresh = run.predict(PAIR)
    _, later = run.predict(PAIR, fresh, reward=[1, 1])
    actions, mixed = run.predict(PAIR, fresh, reward=[1, 1], episode_start=[False, True])
    assert actions.shape == (2,)
    assert not np.allclose(tf.nest.flatten(later)[0], tf.nest.flatten(fresh)[0])
    for found, went_on, began in zip(*map(tf.nest.flatten, (mixed, later, fresh))):
        np.testing.assert_allclose(found, [went_on[0], began[1]], atol=1e-6)


@pytest.mark.parametrize(
    ("observation", "arguments", "message"),
    [
        ({**ONE, "level": [np.nan]}, {"reward": 0}, "`observation.level` holds NaN"),
        ({**ONE, "card": 3}, {"reward": 0}, "category from 0 to 2"),
        ({**ONE, "level": [0, 0]}, {"reward": 0}, r"must be \(1,\)"),
        ({"card": 1}, {"reward": 0}, "needs the fields observation.card, observation.level"),
        (ONE, {}, "reward="),
        (ONE, {"reward": np.inf}, "`reward` holds NaN or infinity"),
        (ONE, {"reward": 0, "episode_start": [True, False]}, "episode_start must be one value"),
        (PAIR, {"reward": 0}, "The state has the shapes.*a batch of 2"),
    ],
)
def test_what_would_spoil_the_state_is_refused(run, observation, arguments, message):
    _, state = run.predict(ONE)
    with pytest.raises(ValueError, match=message):
        run.predict(observation, state, **arguments)


BARE = """
import collections, sys, tensorflow as tf
policy = tf.saved_model.load(sys.argv[1])
TimeStep = collections.namedtuple("TimeStep", "step_type reward discount observation")
step = TimeStep(tf.constant([0]), tf.zeros(1), tf.ones(1), tf.constant([[1.0, -2.0]]))
print(float(policy.action(step, policy.get_initial_state(1))[0][0]))
assert not {"tf_agents", "tensorflow_probability", "tfa_ext"} & set(sys.modules)
assert not hasattr(policy, "distribution")
"""


def test_an_own_policy_exports_for_bare_tensorflow(tmp_path):
    specs = time_step_spec(tf.TensorSpec([2])), BoundedTensorSpec([], tf.float32, -1, 1)
    policy = agents.RecurrentSacAgent(*specs).policy
    policies.export(policy, tmp_path / "policy")
    wanted = policy.action(restart(tf.constant([[1.0, -2.0]]), 1), policy.get_initial_state(1))
    command = [sys.executable, "-c", BARE, tmp_path / "policy"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) == pytest.approx(float(wanted.action[0]), abs=1e-5)


def test_an_export_holds_a_lookup_table_and_its_file(tmp_path):
    (words := tmp_path / "words.txt").write_text("7\n5\n9\n")

    class Listed(TFPolicy):
        def __init__(self):
            spec = tf.TensorSpec([], tf.int64)
            super().__init__(time_step_spec(spec), spec)
            lines = tf.lookup.TextFileInitializer(str(words), tf.int64, -2, tf.int64, -1)
            self.table = tf.lookup.StaticHashTable(lines, -1)

        def _action(self, time_step, policy_state, seed):
            return PolicyStep(self.table.lookup(time_step.observation), ())

    policies.export(Listed(), tmp_path / "policy")
    words.unlink()
    step = restart(tf.constant([9, 7], tf.int64), 2)
    assert tf.saved_model.load(tmp_path / "policy").action(step).action.numpy().tolist() == [2, 0]
