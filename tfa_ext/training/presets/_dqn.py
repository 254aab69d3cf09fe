"""TF-Agents' own DQN agents."""

import dataclasses
import functools
import math
from typing import Any

from tfa_ext._system._setting import LEARNING, NETWORK, REPLAY, Sizes, setting
from tfa_ext.training.presets._base import Compiled
from tfa_ext.training.presets._off_policy import Replay
from tfa_ext.training.presets._parts import Context, Parts, input_spec
from tfa_ext.training.presets._q_learning import QLearning, layer_norm_setting


@dataclasses.dataclass(frozen=True)
class _StockDqn(QLearning, Replay):
    def _parts(
        self, kind: type, network: Any, loss: Any, context: Context, **options: Any
    ) -> Parts:
        """`loss` is squared. Huber's would overlook the rare steps that end an episode."""
        epsilon = self._epsilon(context)
        agent = self.make_agent(
            kind,
            time_step_spec=context.time_step_spec,
            action_spec=context.action_spec,
            q_network=network,
            optimizer=self.optimizer(context),
            observation_and_action_constraint_splitter=context.splitter,
            epsilon_greedy=epsilon,
            target_update_tau=self.target_tau,
            td_errors_loss_fn=loss,
            gamma=self.gamma,
            reward_scale_factor=self.reward_scale,
            train_step_counter=context.updates,
            **self._cloning(context),
        )
        return self.replay(agent, context, metrics={"epsilon": epsilon}, **options)

    def _with_heads(self, network: Any, n_step: int, context: Context, **options: Any) -> Parts:
        """Stock agents choose one integer, so ours takes their place where there are several."""
        from tfa_ext import agents

        epsilon = self._epsilon(context)
        agent = self.make_agent(
            agents.RecurrentDqnAgent,
            time_step_spec=context.time_step_spec,
            action_spec=context.action_spec,
            q_network=network,
            optimizer=self.optimizer(context, gradient_norm=None),
            observation_and_action_constraint_splitter=context.splitter,
            epsilon_greedy=epsilon,
            n_step_update=n_step,
            stored_state=False,
            normalize_values=False,
            head_updates=0,
            normalize_observations=False,
            train_step_counter=context.updates,
            trim_padding=False,
            target_update_tau=self.target_tau,
            gamma=self.gamma,
            reward_scale_factor=self.reward_scale,
            diagnostics=context.diagnostics,
            **self._cloning(context),
        )
        return self.replay(agent, context, metrics={"epsilon": epsilon}, **options)


@dataclasses.dataclass(frozen=True)
class Dqn(_StockDqn, Compiled):
    """`--agent=dqn`: stock double DQN on n-step returns, for fully observed tasks."""

    normalize_observations: bool = True
    learning_rate_half_life: int = 15_000
    updates_at_once: int = 8
    n_step: int = setting(3, "the n of n-step returns", low=1, topic=LEARNING)
    layer_norm: bool = layer_norm_setting(False)

    def _xla_obstacle(self) -> str | None:
        return "her" if self.her else None

    def build(self, context: Context) -> Parts:
        from tf_agents.agents.dqn.dqn_agent import DdqnAgent

        from tfa_ext import returns
        from tfa_ext._tf import _actions
        from tfa_ext.agents import _stock
        from tfa_ext.agents._common.diagnostics import unmasked_squared_error

        network = self._q_network(context, layer_norm=self.layer_norm)
        if len(_actions.sizes(context.action_spec)) > 1:
            options = {"num_steps": self.n_step + 1, "jit_compile": bool(self.xla)}
            return self._with_heads(network, self.n_step, context, **options)
        return self._parts(
            _stock.CloningDdqn if context.cloning else DdqnAgent,
            network,
            functools.partial(unmasked_squared_error, context.diagnostics),
            context,
            num_steps=self.n_step + 1,
            prepare=functools.partial(returns.n_step_transitions, gamma=self.gamma),
            jit_compile=bool(self.xla),
        )


@dataclasses.dataclass(frozen=True)
class DqnRnn(_StockDqn):
    """`--agent=dqn_rnn`: stock `DqnAgent` with `QRnnNetwork`, as a baseline for memory."""

    gamma: float = 0.95
    learning_rate: float = 3e-3
    batch_size: int = 16
    updates_per_step: float = 0.02
    target_tau: float = 0.1
    hidden_sizes: Sizes = (32,)
    input_sizes: Sizes = setting(
        (32,), "sizes of the dense layers before the memory", low=1, topic=NETWORK
    )
    rnn_sizes: Sizes = setting((32,), "sizes of the LSTM layers", low=1, topic=NETWORK)
    sequence_length: int = setting(
        0, "transitions in a window; 0 trains on whole episodes", low=0, topic=REPLAY
    )

    def build(self, context: Context) -> Parts:
        from tf_agents.agents import DqnAgent
        from tf_agents.networks.q_rnn_network import QRnnNetwork

        from tfa_ext._tf import _actions
        from tfa_ext.agents import _stock

        sizes = _actions.sizes(context.action_spec)
        if not self.rnn_sizes:
            raise ValueError("dqn_rnn needs rnn_sizes. For an agent without memory, use dqn.")
        num_steps = self.sequence_length + 1 if self.sequence_length else None
        if len(sizes) > 1:
            network = self._q_network(context, self.rnn_sizes, cell="lstm")
            return self._with_heads(network, 1, context, num_steps=num_steps)
        spec = input_spec(context)
        network = QRnnNetwork(
            spec,
            context.action_spec,
            input_fc_layer_params=self.input_sizes,
            lstm_size=self.rnn_sizes,
            output_fc_layer_params=self.hidden_sizes,
            **_preprocessing(spec, context.encoder if self._encodes(spec) else None),
        )
        loss = context.diagnostics.squared_error
        kind = _stock.CloningDqn if context.cloning else DqnAgent
        return self._parts(kind, network, loss, context, num_steps=num_steps)

    def _encodes(self, spec: Any) -> bool:
        """As a stock baseline, it reads plain fields as stock does."""
        import tensorflow as tf

        from tfa_ext.networks._plans import needs_embedding

        return bool(self.encoder) or (
            self.embed and any(map(needs_embedding, tf.nest.flatten(spec)))
        )


def _preprocessing(spec: Any, encoder: Any) -> dict[str, Any]:
    import tensorflow as tf

    from tfa_ext.networks._encoding import Encoding

    def flat_floats(values: Any) -> Any:
        return tf.reshape(tf.cast(values, tf.float32), [-1, math.prod(values.shape[1:])])

    if encoder:
        return {"preprocessing_combiner": Encoding(spec, encoder=encoder)}
    if not tf.nest.is_nested(spec):
        return {}
    layers = tf.nest.map_structure(lambda _: tf.keras.layers.Lambda(flat_floats), spec)
    return {"preprocessing_layers": layers, "preprocessing_combiner": tf.keras.layers.Concatenate()}
