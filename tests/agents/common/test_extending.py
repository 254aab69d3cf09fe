"""Users' own losses, updates and encoders."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tfa_ext import agents, networks, shapes

SPECS = time_step_spec(R.SPEC.observation), R.SPEC.action
DATA = R.to_trajectory([R.episode(4)])


class Wide(networks.Encoder):
    def __init__(self, spec):
        super().__init__(spec)
        self.dense = tf.keras.layers.Dense(17)

    def call(self, observation):
        return self.dense(observation)


def test_train_descends_an_overridden_loss():
    class Pessimist(agents.RecurrentDqnAgent):
        def _loss(self, experience, weights, training=False):
            info = super()._loss(experience, weights, training)
            values = self.q_values(experience, training)[shapes.valid_mask(experience)]
            return info._replace(loss=info.loss + 100 * tf.reduce_mean(values))

    network = networks.RecurrentQNetwork(R.SPEC.observation, R.SPEC.action, rnn_size=())
    agent = Pessimist(*SPECS, network)
    before = np.mean(agent.q_values(DATA))
    agent.train(DATA)
    # Every reward is positive, so the plain loss would raise them.
    assert np.mean(agent.q_values(DATA)) < before


def test_an_on_policy_subclass_needs_only_its_update():
    class Imitator(agents.OnPolicyAgent):
        def _update(self, rollout):
            self.gradient_step(rollout, tf.math.log)

    agent = Imitator(*SPECS, hidden_sizes=(), learning_rate=0.1)
    data = DATA._replace(action=np.ones_like(DATA.action))
    first, second = (agent.train(data).extra.entropy for _ in range(2))
    assert second < first - 0.005


@pytest.mark.parametrize(
    ("kind", "count"),
    [(agents.RecurrentDqnAgent, 2), (agents.RecurrentSacAgent, 5), (agents.PpoAgent, 2)],
)
def test_each_default_network_gets_its_own_encoder(kind, count):
    variables = kind(*SPECS, encoder=Wide).variables
    assert sum(variable.shape == (3, 17) for variable in variables) == count


def test_an_encoder_that_would_go_unused_is_refused():
    network = networks.RecurrentQNetwork(R.SPEC.observation, R.SPEC.action)
    with pytest.raises(ValueError, match="you gave your own"):
        agents.LambdaDqnAgent(*SPECS, network, encoder=Wide)
