"""How the recurrent agents learn. Each field is an argument of the agent, and a flag.

They stand here, below TensorFlow, so that `--help` can show them at once.
"""

import dataclasses
import itertools
from typing import Any, ClassVar, TypeVar

from tfa_ext._system._setting import EXPLORATION, LEARNING, NETWORK, TASK, AgentConfig, setting

_Self = TypeVar("_Self", bound="RecurrentConfig")
_Dqn = TypeVar("_Dqn", bound="DqnConfig")
_NOVELTY_GAMMA = 0.99
_LONGEST_LAG = 100
_WEIGHT_DECAY = _SPARSITY = 0.3
_POOLING = 0.15


@dataclasses.dataclass(frozen=True)
class RecurrentConfig(AgentConfig):
    gamma: float = setting(0.997, "the longest discount", low=0, high=1, topic=LEARNING)
    shorter_gammas: tuple[float, ...] | None = setting(
        None,
        "further discounts, in rising order, each with a head of its own; by default those of 0, "
        "0.9 and 0.99 below gamma for DQN, of 0 and 0.8 for discrete SAC, and none for floats",
        low=0,
        topic=LEARNING,
    )
    lambda_: float | None = setting(
        None,
        "the lambda of returns; by default 0.9 for DQN and 0.6 for SAC, unless n-step is chosen",
        low=0,
        high=1,
        topic=LEARNING,
    )
    n_step: int | None = setting(
        None, "use n-step returns with this n, instead of lambda-returns", low=1, topic=LEARNING
    )
    correct_returns: bool = setting(
        True,
        "give a lambda-return back what exploring actions lost, or for DQN up to half of it; "
        "otherwise it is Peng's",
        may_change=True,
        topic=LEARNING,
    )
    reward_scale: float = setting(1.0, "multiplies rewards", low=0, topic=TASK)
    normalize_values: bool | None = setting(
        None,
        "learn each return in units of its running scale; by default, unless rewards are scaled",
        topic=LEARNING,
    )
    target_tau: float = setting(
        0.05, "the Polyak rate of the target networks", low=0, high=1, topic=LEARNING
    )
    target_period: int | None = setting(
        None,
        "gradient updates per target update; by default 1, or rising from 1 to 5 where DQN acts by "
        "its target at the default target_tau",
        low=1,
        absent=1,
        topic=LEARNING,
    )
    gradient_clipping: float | None = setting(  # type: ignore[assignment]
        10.0, "the global norm at which gradients are clipped, or none", above=0, topic=LEARNING
    )
    head_updates: int = setting(
        8,
        "further steps for the layers after the memory in each update, on rows of many episodes",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    act_by_target: bool | None = setting(
        None,
        "act by a running average of the weights, which removes the noise of the updates; by "
        "default, unless you give a network or DQN's target lags by more than 100 updates",
        topic=LEARNING,
    )
    bands: bool = setting(
        False,
        "read the heads as weights from 0.2 need it: as differences between the returns",
        topic=NETWORK,
    )

    _lambda: ClassVar[float]
    _shorter_gammas: ClassVar[tuple[float, ...]]

    def _of_agent(self: _Self, network_heads: int | None) -> _Self:
        """`network_heads` is that of a network that the user gave."""
        return (self._for_network(network_heads) if network_heads else self).resolved()

    def _for_network(self: _Self, heads: int) -> _Self:
        return self._or_else(shorter_gammas=self._gammas_below()[: heads - 1])

    def resolved(self: _Self) -> _Self:
        if self.n_step is not None and self.lambda_ is not None:
            raise ValueError("n_step and lambda_ each choose the returns. Give one of them.")
        gammas = self._gammas()
        if any(low >= high for low, high in itertools.pairwise(gammas)):
            raise ValueError(
                f"shorter_gammas must rise from 0 or more to below gamma={self.gamma}, but is "
                f"{self.shorter_gammas}. Give () for one discount."
            )
        lambda_ = None if self.n_step else self._lambda
        # Normalising would undo a scale.
        return super().resolved()._or_else(lambda_=lambda_, normalize_values=self.reward_scale == 1)

    def _gammas(self) -> tuple[float, ...]:
        return (*(self.shorter_gammas or ()), self.gamma)

    def _gammas_below(self) -> tuple[float, ...]:
        return tuple(low for low in self._shorter_gammas if low < self.gamma)

    def _heads(self) -> int | None:
        """The `heads` of a network that fits."""
        return len(self._head_gammas()) if self.shorter_gammas else None

    def _head_gammas(self) -> tuple[float, ...]:
        return self._gammas()


@dataclasses.dataclass(frozen=True)
class DqnConfig(RecurrentConfig):
    choose_discount: bool = setting(
        True,
        "act by the discount whose episodes have earned most; otherwise gamma acts",
        needs=("shorter_gammas", lambda config: config.shorter_gammas),
        topic=LEARNING,
    )
    novelty: bool | None = setting(
        None,
        "let a further head seek rare observations, and act in some episodes; by default, with "
        "choose_discount, unless a network of your own has no head to spare",
        topic=EXPLORATION,
    )
    damp_advantages: bool = setting(
        True,
        "scale down a head's differences between actions, the more the longer its discount",
        needs=("shorter_gammas", lambda config: config.shorter_gammas),
        topic=NETWORK,
    )
    weight_decay: float | None = setting(
        None,
        "each update shrinks the kernels by this times the learning rate; by default 0.3, or 0 if "
        "you give a network or an optimizer",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    sparsity: float | None = setting(
        None,
        "how strongly inputs that predict nothing are pruned where the rewards are mostly "
        "noise; by default 0.3, or 0 with one discount or if you give a network or an optimizer",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    pooling: float | None = setting(
        None,
        "how strongly the weights of each recorded action are drawn towards those of the others; "
        "by default 0.15, or 0 if you give a network or an optimizer",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    value_rescaling: bool = setting(False, "learn R2D2's squashed values", topic=LEARNING)

    _lambda: ClassVar = 0.9
    _shorter_gammas: ClassVar = (0.0, 0.9, 0.99)

    def _for_network(self: _Dqn, heads: int) -> _Dqn:
        known = super()._for_network(heads - bool(self.novelty))
        has_spare_head = heads > len(known._gammas())
        return known._unshrunk()._or_else(novelty=has_spare_head, act_by_target=False)

    def _unshrunk(self: _Dqn) -> _Dqn:
        """For a user's network or optimizer, whose weights move only as the user says."""
        return self._or_else(weight_decay=0.0, sparsity=0.0, pooling=0.0)

    def resolved(self: _Dqn) -> _Dqn:
        known = super().resolved()._or_else(shorter_gammas=self._gammas_below())
        chooses = known.choose_discount and bool(known.shorter_gammas) and not known.bands
        if known.novelty and not chooses:
            raise ValueError(
                "novelty adds a head to those that take turns in acting, so it needs "
                "shorter_gammas and choose_discount, and no bands. Leave it out."
            )
        sparsity = _SPARSITY if known.shorter_gammas else 0.0
        known = known._or_else(weight_decay=_WEIGHT_DECAY, sparsity=sparsity, pooling=_POOLING)
        is_recent = (known.target_period or 1) <= _LONGEST_LAG * known.target_tau
        known = known._or_else(novelty=chooses, act_by_target=is_recent)
        slows_down = known.act_by_target and known.target_tau == DqnConfig.target_tau
        return known if slows_down else known._or_else(target_period=1)

    def _head_gammas(self) -> tuple[float, ...]:
        """The head that seeks novelty comes first."""
        return (min(_NOVELTY_GAMMA, self.gamma),) * bool(self.novelty) + self._gammas()


@dataclasses.dataclass(frozen=True)
class SacConfig(RecurrentConfig):
    gamma: float = 0.99
    target_tau: float = 0.2
    target_period: int = 1
    gradient_clipping: float | None = None
    shared_memory: bool | None = setting(
        None,
        "let the critics read the actor's memory; by default they do, unless networks are given",
        topic=NETWORK,
    )
    minimum_alpha: float | None = setting(
        None,
        "the lowest temperature, unless it starts lower; by default 0.1 with shorter_gammas, or 0",
        low=0,
        topic=EXPLORATION,
    )
    longest_hold: int = setting(
        30,
        "the most steps over which the noise of float actions changes; 1 draws anew in each step",
        low=1,
        may_change=True,
        topic=EXPLORATION,
    )
    entropy_in_targets: bool = setting(
        False, "count later steps' entropy as reward", topic=EXPLORATION
    )

    _lambda: ClassVar = 0.6
    _shorter_gammas: ClassVar = (0.0, 0.8)

    def _for_kind_of_action(self, is_discrete: bool) -> Any:
        shorter = self._gammas_below() if is_discrete else ()
        config = self._or_else(shorter_gammas=shorter, act_by_target=True)
        return config._or_else(minimum_alpha=0.1 if config.shorter_gammas else 0.0)
