"""Parts that a user might write, which tests load as `tests.own_parts:Name`."""

import dataclasses
from typing import Literal

import tensorflow as tf
from tf_agents.agents import DqnAgent, PPOClipAgent
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork

from tfa_ext import networks
from tfa_ext.training import Callback, presets


class Diary(Callback):
    def __init__(self):
        self.events, self.metrics = [], {}

    def on_start(self, run):
        self.events.append("start")

    def on_progress(self, run, metrics):
        self.metrics.update(metrics)

    def on_evaluation(self, run, evaluation):
        assert evaluation.mean == run.evaluations[-1].return_mean
        self.events.append(run.steps)

    def on_end(self, run):
        self.events.append("end")


class Probe(networks.Encoder):
    """Takes only a bare vector, and has one layer of a width that nothing else has."""

    WIDTH = 13

    def __init__(self, spec):
        super().__init__(spec)
        assert spec.shape.rank == 1
        self.dense = tf.keras.layers.Dense(self.WIDTH, "tanh")

    def call(self, observation):
        return self.dense(tf.cast(observation, tf.float32))


@dataclasses.dataclass(frozen=True)
class Plain(presets.Replay):
    """Stock parts only, and an optimiser that keeps its rate in a variable."""

    normalize_observations: bool = True
    gamma: float = 0.5
    learning_rate: float = 0.01
    warmup_steps: int = 50
    buffer_size: int = 2000
    eval_interval: int = 200
    width: int = presets.setting(16, "units of the one layer", low=2, high=64)
    activation: Literal["relu", "tanh"] = "relu"
    clip: float | None = None
    explores: bool = True

    def build(self, context):
        spec = context.time_step_spec
        network = QNetwork(
            spec.observation,
            context.action_spec,
            fc_layer_params=(self.width,),
            activation_fn=getattr(tf.nn, self.activation),
        )
        optimizer = tf.keras.optimizers.Adam(self.learning_rate, jit_compile=False)
        agent = DqnAgent(
            spec,
            context.action_spec,
            network,
            optimizer,
            epsilon_greedy=0.3 * self.explores,
            gamma=self.gamma,
            gradient_clipping=self.clip,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
        )
        return self.replay(agent, context, metrics={"rate": lambda: optimizer.learning_rate})


@dataclasses.dataclass(frozen=True)
class StockPpo(presets.Rollouts):
    normalize_observations: bool = True
    rollout_length: int = 16

    def build(self, context):
        observation = context.time_step_spec.observation
        agent = PPOClipAgent(
            context.time_step_spec,
            context.action_spec,
            tf.keras.optimizers.legacy.Adam(0.02),
            ActorDistributionNetwork(observation, context.action_spec, fc_layer_params=(8,)),
            ValueNetwork(observation, fc_layer_params=(8,)),
            importance_ratio_clipping=0.2,
            discount_factor=0.1,
            num_epochs=3,
            normalize_observations=False,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
        )
        return self.rollouts(agent, context)
