"""The recurrent DQN and SAC agents."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, NamedTuple, TypeVar

from tfa_ext._system import _defaults
from tfa_ext._system._setting import (
    EXPLORATION,
    LEARNING,
    NETWORK,
    REPLAY,
    Code,
    Sizes,
    setting,
)
from tfa_ext.training.presets._base import Compiled
from tfa_ext.training.presets._off_policy import Replay
from tfa_ext.training.presets._parts import Context, Parts, input_spec, mask_argument
from tfa_ext.training.presets._q_learning import WITH_MEMORY, QLearning

_Self = TypeVar("_Self", bound="_Recurrent")
_DQN, _SAC = _defaults.RecurrentDqn, _defaults.RecurrentSac
_WINDOWS = "sequence_length above 0", lambda preset: preset.sequence_length
_DEFAULT_ENCODER = "no encoder of your own", lambda preset: not preset.encoder


class _ShortWindows(NamedTuple):
    """The shape of a batch that is not packed."""

    batch_size: int
    sequence_length: int
    burn_in: int
    stride: int


@dataclasses.dataclass(frozen=True)
class _Recurrent(Replay, Compiled):
    normalize_observations: bool = True
    previous_action_reward: bool = True
    learning_rate_half_life: int | None = None
    updates_at_once: int | None = setting(  # type: ignore[assignment]
        None,
        "updates wait until this many are due; by default 4, and 1 with actors",
        low=1,
        may_change=True,
        topic=LEARNING,
    )
    input_sizes: Sizes = setting(
        _defaults.Memory.input_sizes, "dense layers before the memory", low=1, topic=NETWORK
    )
    rnn_sizes: Sizes | None = setting(
        None,
        "floats in each layer of memory; by default 192, or less for dear cells; empty gives none",
        low=1,
        topic=NETWORK,
    )
    cell: Code = setting(
        _defaults.Memory.cell,
        "their kind, by name or as module:Class",
        needs=WITH_MEMORY,
        topic=NETWORK,
    )
    action_record: bool = setting(
        True,
        "keep a record of what followed each of up to 256 discrete actions",
        needs=(
            "rnn_sizes and previous_action_reward",
            lambda preset: preset.rnn_sizes and preset.previous_action_reward,
        ),
        topic=NETWORK,
    )
    scale_symbols: bool = setting(
        True, "scale one-hot inputs by their rarity", needs=_DEFAULT_ENCODER, topic=NETWORK
    )
    packed: bool | None = setting(
        None,
        "run on into the next episodes; by default, unless her, a burn_in, or a sequence_length or "
        "stride under 127 asks for short windows",
        needs=_WINDOWS,
        topic=REPLAY,
    )
    batch_size: int | None = setting(  # type: ignore[assignment]
        None,
        "sequences in an update; by default 1 if packed, and else 20 to 32",
        low=1,
        topic=REPLAY,
    )
    sequence_length: int | None = setting(
        None,
        "transitions in a sequence, or 0 for padded episodes; by default from packed, batch_size "
        "and buffer_size",
        low=0,
        topic=REPLAY,
    )
    longest_sequence: int | None = setting(
        None,
        "transitions to which a packed sequence grows to hold an episode; by default 4223 for one "
        "sequence of 511, and else sequence_length",
        low=0,
        needs=("packed", lambda preset: preset.packed and preset.sequence_length),
        topic=REPLAY,
    )
    burn_in: int | None = setting(
        None,
        "rows before those, which only warm up the state; by default 0 if packed",
        low=0,
        needs=_WINDOWS,
        topic=REPLAY,
    )
    stride: int | None = setting(
        None,
        "rows between starts inside an episode; by default from sequence_length",
        low=1,
        needs=_WINDOWS,
        topic=REPLAY,
    )
    stored_state: bool | None = setting(
        None,
        "start from the state that the actor had; by default, unless the cell is attention",
        needs=_WINDOWS,
        topic=REPLAY,
    )
    n_step: int | None = setting(
        None, "a number of rewards gives n-step returns", low=1, topic=LEARNING
    )
    lambda_: float | None = setting(
        None,
        "of lambda-returns; by default the agent's, unless there is an n_step",
        low=0,
        high=1,
        topic=LEARNING,
    )
    shorter_gammas: tuple[float, ...] | None = setting(
        None,
        "discounts learned beside gamma; by default the agent's that lie below it",
        low=0,
        topic=LEARNING,
    )
    normalize_values: bool | None = setting(
        None,
        "learn values in units of their size; by default, unless reward_scale is not 1",
        topic=LEARNING,
    )

    agent_normalizes: ClassVar[bool] = True
    _own: ClassVar[type[_defaults.Recurrent]]
    _short: ClassVar[_ShortWindows]

    def resolved(self: _Self) -> _Self:
        if self.n_step is not None and self.lambda_ is not None:
            raise ValueError("n_step and lambda_ each choose the returns. Give one of them.")
        own = self._own
        known = (
            super()
            .resolved()
            ._or_else(
                rnn_sizes=_defaults.Memory.rnn_sizes(self.cell),
                # Its state is a cache of many steps.
                stored_state=self.cell != "attention",
                # A call with the optimiser's variables is dear, unless a worker's step hides it.
                updates_at_once=1 if self.actors else 4,
                lambda_=None if self.n_step else own.lambda_,
                normalize_values=own.normalizes_values(self.reward_scale),
            )
        )
        shorter = own.gammas_below(self.gamma, bool(known.normalize_values))
        known = known._or_else(shorter_gammas=shorter, **self._batch_shape())
        return known._or_else(longest_sequence=known._longest_sequence())

    def _longest_sequence(self) -> int:
        assert self.batch_size and self.sequence_length is not None
        if not self.packed or self.burn_in:
            return self.sequence_length
        shape = self.batch_size, self.sequence_length + 1, self.buffer_size // self.num_envs
        return self._own.longest_rows(*shape) - 1

    def _batch_shape(self) -> dict[str, int]:
        packed = self.packed
        if packed is None:
            lengths = [n for n in (self.sequence_length, self.stride) if n is not None]
            is_short = any(n < self._own.fewest_rows - 1 for n in lengths)
            packed = not (self.her or self.burn_in or is_short)
        if packed:
            size = self.batch_size or self._own.batch_size
            rows = self._own.packed_rows(size, self.buffer_size // self.num_envs)
            shape = _ShortWindows(size, rows - 1, 0, self.sequence_length or rows - 1)
        else:
            stride = min(self._short.stride, self.sequence_length or self._short.stride)
            shape = self._short._replace(stride=stride)
        return {"packed": packed, **shape._asdict()}

    def _xla_obstacle(self) -> str | None:
        return "her" if self.her else None if self.sequence_length else "sequence_length=0"

    def _layers(self, context: Context) -> dict[str, Any]:
        encoder = context.encoder
        if not self.encoder:
            encoder = functools.partial(encoder, scale_symbols=self.scale_symbols)  # type: ignore[call-arg]
        return {
            "encoder": encoder,
            "input_fc_layer_params": self.input_sizes,
            "rnn_size": self.rnn_sizes,
            "cell": self.cell,
            "output_fc_layer_params": self.hidden_sizes,
            "action_record": self.action_record,
        }

    def _heads(self) -> int | None:
        return len(self.shorter_gammas) + 1 if self.shorter_gammas else None

    def _agent_arguments(self, context: Context) -> dict[str, Any]:
        windows = bool(self.sequence_length)
        return {
            "time_step_spec": context.time_step_spec,
            "action_spec": context.action_spec,
            "n_step_update": self.n_step,
            "lambda_": self.lambda_,
            "burn_in": self.burn_in if windows else 0,
            "stored_state": self.stored_state and windows,
            "trim_padding": False if self.packed and windows else None,
            "target_update_tau": self.target_tau,
            "gamma": self.gamma,
            "shorter_gammas": self.shorter_gammas,
            "normalize_values": self.normalize_values,
            "reward_scale_factor": self.reward_scale,
            "normalize_observations": self.normalize_observations,
            "train_step_counter": context.updates,
            "diagnostics": context.diagnostics,
            **self._cloning(context),
        }

    def _parts(self, agent: Any, context: Context, **options: Any) -> Parts:
        import tensorflow as tf

        from tfa_ext.agents._common.recurrent import affordable

        if not self.sequence_length:
            return self.replay(agent, context, **options)
        assert self.stride and self.burn_in is not None
        if self.stride > self.sequence_length:
            raise ValueError(
                f"With stride={self.stride} above sequence_length={self.sequence_length}, "
                "some steps would never be trained on. Lower stride."
            )
        rows = self.burn_in + self.sequence_length + 1
        if self.packed:
            options["episode_ends"] = "pack"
            longest = affordable(
                agent.collect_data_spec, self.burn_in + (self.longest_sequence or 0) + 1
            )
            if longest > rows:
                options.update(sample_shape=(self.batch_size, rows), longest_sample=longest)
        records_state = bool(tf.nest.flatten(agent.collect_policy.info_spec))
        return self.replay(
            agent,
            context,
            num_steps=rows,
            stride=self.stride,
            sparse_state=records_state and self.stride > 1,
            jit_compile=bool(self.xla),
            **options,
        )


@dataclasses.dataclass(frozen=True)
class RecurrentDqn(_Recurrent, QLearning):
    """`--agent=recurrent_dqn`: `agents.RecurrentDqnAgent`, for discrete tasks that need memory."""

    num_envs: int = 16
    eval_interval: int = 10_000
    gamma: float = _DQN.gamma
    learning_rate: float = _DQN.learning_rate
    target_tau: float = _DQN.target_tau
    updates_per_step: float = 1 / 32
    epsilon: float = _DQN.epsilon
    epsilon_steps: int | None = None
    epsilon_spread: float = setting(
        _DQN.epsilon_spread,
        "gives environment i of n the rate epsilon ** (1 + spread * i / (n - 1))",
        low=0,
        may_change=True,
        topic=EXPLORATION,
    )
    dueling: bool | None = setting(
        None,
        "use a duelling head; by default, with shorter_gammas and over ten actions",
        topic=NETWORK,
    )
    advantage_penalty: float | None = setting(
        None,
        "weight of a loss on the variance between actions in the later bands; by default 1 with "
        "over ten actions, and else 0",
        low=0,
        absent=0.0,
        needs=("shorter_gammas", lambda p: p.shorter_gammas or not p.advantage_penalty),
        topic=LEARNING,
    )
    value_rescaling: bool = setting(
        _DQN.value_rescaling, "learn R2D2's squashed values", topic=LEARNING
    )

    _own: ClassVar = _DQN
    _half_life_updates: ClassVar = _DQN.half_life
    _epsilon_updates: ClassVar = _DQN.epsilon_updates
    # Overlapping windows hold an episode's first steps less often, which are then learned late.
    _short: ClassVar = _ShortWindows(batch_size=32, sequence_length=16, burn_in=4, stride=16)

    def _for_actions(self, action_spec: Any) -> "RecurrentDqn":
        from tfa_ext._tf import _actions

        shape = self._heads(), _actions.count(action_spec)
        return self._or_else(
            dueling=_DQN.duels(*shape), advantage_penalty=_DQN.advantage_penalty(*shape)
        )

    def build(self, context: Context) -> Parts:
        from tfa_ext import agents, networks

        epsilon = self._epsilon(context, self.epsilon_spread)
        network = networks.RecurrentQNetwork(
            input_spec(context),
            context.action_spec,
            dueling=self.dueling,
            heads=self._heads(),
            **self._layers(context),
        )
        agent = self.make_agent(
            agents.RecurrentDqnAgent,
            q_network=network,
            optimizer=self.optimizer(context, gradient_norm=None),
            observation_and_action_constraint_splitter=context.splitter,
            epsilon_greedy=epsilon,
            value_rescaling=self.value_rescaling,
            advantage_penalty=self.advantage_penalty,
            **self._agent_arguments(context),
        )
        return self._parts(agent, context, metrics={"epsilon": epsilon})


@dataclasses.dataclass(frozen=True)
class RecurrentSac(_Recurrent):
    """`--agent=recurrent_sac`: `agents.RecurrentSacAgent`, for float or discrete actions."""

    num_envs: int = 8
    gamma: float = _SAC.gamma
    learning_rate: float = _SAC.learning_rate
    target_tau: float = _SAC.target_tau
    updates_per_step: float = 1 / 16
    initial_alpha: float = setting(
        _SAC.initial_alpha, "the temperature at the start", above=0, topic=EXPLORATION
    )
    entropy_share: float = setting(
        _SAC.entropy_share,
        "discrete target entropy, as a share of the most",
        low=0,
        high=1,
        may_change=True,
        topic=EXPLORATION,
    )
    minimum_alpha: float = setting(
        _SAC.minimum_alpha,
        "the lowest temperature, at most initial_alpha",
        low=0,
        topic=EXPLORATION,
    )
    entropy_in_targets: bool = setting(
        _SAC.entropy_in_targets, "count later steps' entropy as reward", topic=EXPLORATION
    )

    _own: ClassVar = _SAC
    _half_life_updates: ClassVar = _SAC.half_life
    _short: ClassVar = _ShortWindows(batch_size=20, sequence_length=12, burn_in=6, stride=2)

    def build(self, context: Context) -> Parts:
        from tfa_ext import agents, networks
        from tfa_ext._tf import _actions

        target_entropy = None
        if _actions.for_actor(context.action_spec).dtype.is_integer:
            target_entropy = self.entropy_share * _actions.most_entropy(context.action_spec)
        specs = input_spec(context), context.action_spec
        network = networks.RecurrentCriticNetwork(
            *specs, heads=self._heads(), **self._layers(context)
        )
        agent = self.make_agent(
            agents.RecurrentSacAgent,
            critic_network=network,
            actor_network=networks.RecurrentActorNetwork(*specs, **self._layers(context)),
            actor_optimizer=self.optimizer(context, gradient_norm=None),
            critic_optimizer=self.optimizer(context, gradient_norm=None),
            alpha_optimizer=self.optimizer(context, gradient_norm=None),
            initial_log_alpha=math.log(self.initial_alpha),
            target_entropy=target_entropy,
            minimum_alpha=self.minimum_alpha,
            entropy_in_targets=self.entropy_in_targets,
            seed=context.new_seed(),
            **mask_argument(context),
            **self._agent_arguments(context),
        )
        return self._parts(agent, context)
