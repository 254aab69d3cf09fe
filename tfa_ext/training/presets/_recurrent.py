"""The recurrent DQN and SAC agents."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, NamedTuple, TypeVar

from tfa_ext._system import _defaults
from tfa_ext._system._configs import DqnConfig, RecurrentConfig, SacConfig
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
from tfa_ext.training.presets._q_learning import WITH_MEMORY, QLearning, layer_norm_setting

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
class _Recurrent(RecurrentConfig, Replay, Compiled):
    normalize_observations: bool = True
    previous_action_reward: bool = True
    updates_per_step: float = _defaults.Recurrent.updates_per_step
    learning_rate_half_life: int | None = None
    updates_at_once: int | None = setting(  # type: ignore[assignment]
        None,
        "run updates in groups of this many; by default 4, and 1 with actors",
        low=1,
        may_change=True,
        topic=LEARNING,
    )
    buffer_size: int | None = setting(  # type: ignore[assignment]
        None,
        "the buffer's capacity in steps; by default 200,000, or 8,448 per environment if more",
        low=1,
        topic=REPLAY,
    )
    input_sizes: Sizes = setting(
        _defaults.Memory.input_sizes,
        "sizes of the dense layers before the memory",
        low=1,
        topic=NETWORK,
    )
    rnn_sizes: Sizes | None = setting(
        None,
        "sizes of the memory's layers; by default 192, or less for slow cells; empty gives none",
        low=1,
        topic=NETWORK,
    )
    cell: Code = setting(
        _defaults.Memory.cell,
        "the recurrent cell, by name or as module:Class",
        needs=WITH_MEMORY,
        topic=NETWORK,
    )
    reach: int | None = setting(
        None,
        "steps that the cell's tape holds; by default 512, or the task's time limit up to 4,224",
        low=2,
        needs=("a cell with a tape", lambda preset: preset._has_tape()),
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
    changes: bool = setting(
        True,
        "show the network each float's change since the step before",
        needs=("rnn_sizes and no encoder of your own", lambda p: p.rnn_sizes and not p.encoder),
        topic=NETWORK,
    )
    shortcut: bool = setting(
        True,
        "add a skip connection from the encoder to the heads",
        needs=WITH_MEMORY,
        topic=NETWORK,
    )
    shortcut_width: int = setting(
        _defaults.Memory.shortcut_width,
        "scale the skip connection by this over its number of features, if it has more; 0 never",
        low=0,
        absent=0,
        needs=("rnn_sizes and shortcut", lambda preset: preset.rnn_sizes and preset.shortcut),
        topic=NETWORK,
    )
    memory_gain: float = setting(
        _DQN.memory_gain,
        "multiplies the memory's output, or that of the default cell's hybrid part",
        above=0,
        needs=WITH_MEMORY,
        topic=NETWORK,
    )
    exact_gain: float = setting(
        1.0,
        "multiplies the output of the default cell's other parts",
        above=0,
        needs=(
            "a cell of several parts",
            lambda p: p.rnn_sizes and p.cell in ("taped", "combined"),
        ),
        topic=NETWORK,
    )
    layer_norm: bool = layer_norm_setting(_defaults.Recurrent.layer_norm)
    scale_symbols: bool = setting(
        True, "scale one-hot inputs by their rarity", needs=_DEFAULT_ENCODER, topic=NETWORK
    )
    packed: bool | None = setting(
        None,
        "pack several episodes into each sequence; on by default, except with her, a burn_in, or "
        "a sequence_length or stride under 127",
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
    recent_share: float = setting(
        _defaults.Recurrent.recent_share,
        "about two thirds of the sequences come from this share of the stored steps, the newest; "
        "1 draws all alike",
        above=0,
        high=1,
        may_change=True,
        needs=("packed, and no priority_exponent", lambda preset: preset._may_favour_recent()),
        topic=REPLAY,
    )
    burn_in: int | None = setting(
        None,
        "extra rows at a sequence's start that only warm up the state; by default 0 if packed",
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
    agent_normalizes: ClassVar[bool] = True
    _own: ClassVar[type[_defaults.Recurrent]]
    _short: ClassVar[_ShortWindows]

    def resolved(self: _Self) -> _Self:
        known = (
            super()
            .resolved()
            ._or_else(
                buffer_size=self._own.capacity(self.num_envs, self._own.most_rows),
                rnn_sizes=_defaults.Memory.rnn_sizes(self.cell),
                # Its state is a cache of many steps.
                stored_state=self.cell != "attention",
                # A call with the optimiser's variables is dear, unless a worker's step hides it.
                updates_at_once=1 if self.actors else 4,
            )
        )
        known = known._or_else(**known._batch_shape())
        return known._or_else(longest_sequence=known._longest_sequence())

    def _may_favour_recent(self) -> bool:
        return bool(self.packed and self.sequence_length and not self.priority_exponent)

    def _has_tape(self) -> bool:
        return bool(self.rnn_sizes) and self.cell in _defaults.Memory.with_reach

    def _for_task(self: _Self, action_spec: Any, time_limit: int | None) -> _Self:
        reach = max(_defaults.Memory.reach, min((time_limit or 0) + 1, self._own.most_rows))
        return self._or_else(reach=reach) if self._has_tape() else self

    def _longest_sequence(self) -> int:
        assert self.buffer_size and self.batch_size and self.sequence_length is not None
        if not self.packed or self.burn_in:
            return self.sequence_length
        shape = self.batch_size, self.sequence_length + 1, self.buffer_size // self.num_envs
        return self._own.longest_rows(*shape) - 1

    def _batch_shape(self) -> dict[str, int]:
        assert self.buffer_size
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
            "reach": self.reach if self._has_tape() else None,
            "output_fc_layer_params": self.hidden_sizes,
            "action_record": self.action_record,
            "changes": self.changes,
            "shortcut": self.shortcut,
            "shortcut_width": self.shortcut_width,
            "memory_gain": self.memory_gain,
            "exact_gain": self.exact_gain,
            "layer_norm": self.layer_norm,
        }

    def _agent_arguments(self, context: Context) -> dict[str, Any]:
        windows = bool(self.sequence_length)
        return {
            "time_step_spec": context.time_step_spec,
            "action_spec": context.action_spec,
            "burn_in": self.burn_in if windows else 0,
            "stored_state": self.stored_state and windows,
            "trim_padding": False if self.packed and windows else None,
            "normalize_observations": self.normalize_observations,
            "train_step_counter": context.updates,
            "diagnostics": context.diagnostics,
            **self._cloning(context),
        }

    def _parts(self, agent: Any, context: Context, **options: Any) -> Parts:
        from tfa_ext.agents._common.recurrent import affordable
        from tfa_ext.policies._state_recording import RecordedInfo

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
            if self._may_favour_recent():
                options["recent_share"] = self.recent_share
            longest = affordable(
                agent.collect_data_spec, self.burn_in + (self.longest_sequence or 0) + 1
            )
            # Growing compiles again. Beyond one doubling, a limit that no episode meets costs more.
            if rows <= (context.env.time_limit or 0) < 2 * rows <= longest:
                rows = longest = 2 * rows
            if longest > rows:
                options.update(sample_shape=(self.batch_size, rows), longest_sample=longest)
        records_state = isinstance(agent.collect_policy.info_spec, RecordedInfo)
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
class RecurrentDqn(DqnConfig, _Recurrent, QLearning):
    """`--agent=recurrent_dqn`: `agents.RecurrentDqnAgent`, for discrete tasks that need memory."""

    num_envs: int = 16
    eval_interval: int = 10_000
    learning_rate: float = _DQN.learning_rate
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
        None, "use a duelling head; by default, with shorter_gammas", topic=NETWORK
    )

    _own: ClassVar = _DQN
    _half_life_updates: ClassVar = _DQN.half_life
    _epsilon_updates: ClassVar = _DQN.epsilon_updates
    # Overlapping windows hold an episode's first steps less often, which are then learned late.
    _short: ClassVar = _ShortWindows(batch_size=32, sequence_length=16, burn_in=4, stride=16)

    def resolved(self) -> "RecurrentDqn":
        known = super().resolved()
        return known._or_else(dueling=bool(known.shorter_gammas))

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
            **self._arguments(DqnConfig),
            **self._agent_arguments(context),
        )
        return self._parts(agent, context, metrics={"epsilon": epsilon})


@dataclasses.dataclass(frozen=True)
class RecurrentSac(SacConfig, _Recurrent):
    """`--agent=recurrent_sac`: `agents.RecurrentSacAgent`, for float or discrete actions."""

    num_envs: int = 8
    hidden_sizes: Sizes = _SAC.hidden_sizes
    shared_memory: bool = True
    recent_share: float = _SAC.recent_share
    learning_rate: float = _SAC.learning_rate
    memory_gain: float = _SAC.memory_gain
    exact_gain: float = _SAC.exact_gain
    initial_alpha: float = setting(
        _SAC.initial_alpha, "the initial entropy temperature", above=0, topic=EXPLORATION
    )
    entropy_share: float = setting(
        _SAC.entropy_share,
        "the target entropy for discrete actions, as a fraction of the maximum",
        low=0,
        high=1,
        may_change=True,
        topic=EXPLORATION,
    )

    _own: ClassVar = _SAC
    _half_life_updates: ClassVar = _SAC.half_life
    _short: ClassVar = _ShortWindows(batch_size=20, sequence_length=12, burn_in=6, stride=2)

    def _for_task(self, action_spec: Any, time_limit: int | None) -> "RecurrentSac":
        from tfa_ext._tf import _actions

        known = super()._for_task(action_spec, time_limit)
        return known._for_kind_of_action(_actions.for_actor(action_spec).dtype.is_integer)

    def build(self, context: Context) -> Parts:
        from tfa_ext import agents, networks
        from tfa_ext._tf import _actions
        from tfa_ext.agents._common import schedules

        target_entropy = None
        if _actions.for_actor(context.action_spec).dtype.is_integer:
            target_entropy = self.entropy_share * _actions.most_entropy(context.action_spec)
        specs = input_spec(context), context.action_spec
        if self.shared_memory:
            rate = self._learning_rate(context)
            own = {"memory_optimizer": schedules.adam(lambda: _SAC.memory_rate_share * rate())}
        else:
            layers = {"heads": self._heads(), **self._layers(context)}
            own = {"critic_network": networks.RecurrentCriticNetwork(*specs, **layers)}
        agent = self.make_agent(
            agents.RecurrentSacAgent,
            actor_network=networks.RecurrentActorNetwork(*specs, **self._layers(context)),
            actor_optimizer=self.optimizer(context, gradient_norm=None),
            critic_optimizer=self.optimizer(context, gradient_norm=None),
            alpha_optimizer=self.optimizer(context, gradient_norm=None),
            initial_log_alpha=math.log(self.initial_alpha),
            target_entropy=target_entropy,
            seed=context.new_seed(),
            **own,
            **mask_argument(context),
            **self._arguments(SacConfig),
            **self._agent_arguments(context),
        )
        return self._parts(agent, context)
