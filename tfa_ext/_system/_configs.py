"""How the recurrent agents learn. Each field is an argument of the agent, and a flag.

They stand here, below TensorFlow, so that `--help` can show them at once.
"""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from tfa_ext._system._setting import (
    EXPLORATION,
    LEARNING,
    NETWORK,
    TASK,
    Settings,
    setting,
    settings_of,
)

_Self = TypeVar("_Self", bound="RecurrentConfig")
_Class = TypeVar("_Class", bound=type)
# An agent spells these as TF-Agents does.
_STOCK_NAMES = {
    "n_step": "n_step_update",
    "reward_scale": "reward_scale_factor",
    "target_tau": "target_update_tau",
    "target_period": "target_update_period",
}


@dataclasses.dataclass(frozen=True)
class RecurrentConfig(Settings):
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
        "of the lambda-returns; by default 0.8 for DQN and 0.6 for SAC, unless n-step is chosen",
        low=0,
        high=1,
        topic=LEARNING,
    )
    n_step: int | None = setting(
        None, "a number of rewards gives n-step returns instead", low=1, topic=LEARNING
    )
    reward_scale: float = setting(1.0, "multiplies rewards", low=0, topic=TASK)
    normalize_values: bool | None = setting(
        None,
        "learn each return in units of its running scale; by default, unless rewards are scaled",
        topic=LEARNING,
    )
    target_tau: float = setting(
        0.05, "how far a target network moves towards its online one", low=0, high=1, topic=LEARNING
    )
    target_period: int = setting(1, "updates between those moves", low=1, topic=LEARNING)
    gradient_clipping: float | None = setting(
        10.0, "the highest global norm of a gradient, or none", above=0, topic=LEARNING
    )
    head_updates: int = setting(
        4,
        "further steps for the layers after the memory in each update, on rows of many episodes",
        low=0,
        may_change=True,
        topic=LEARNING,
    )
    longest_hold: int = setting(
        100,
        "the most steps for which exploration keeps a random choice; 1 draws anew in each step",
        low=1,
        may_change=True,
        topic=EXPLORATION,
    )
    bands: bool = setting(
        False,
        "read the heads as weights from 0.2 need it: as differences between the returns",
        topic=NETWORK,
    )

    _lambda: ClassVar[float]
    _shorter_gammas: ClassVar[tuple[float, ...]]

    @classmethod
    def _of_agent(
        cls: type[_Self], arguments: Mapping[str, Any], network_heads: int | None
    ) -> _Self:
        """From an agent's keywords. `network_heads` is that of a network that the user gave."""
        rules = {_STOCK_NAMES.get(name, name): rule for name, rule in settings_of(cls).items()}
        if unknown := [name for name in arguments if name not in rules]:
            raise TypeError(f"The agent has no argument {unknown[0]}. help() lists those it has.")
        config = cls(
            **{
                rules[name].name: dataclasses.replace(rules[name], name=name).checked(value)
                for name, value in arguments.items()
            }
        )
        if network_heads:
            config = config._or_else(shorter_gammas=config._gammas_below()[: network_heads - 1])
        return config.resolved()

    @classmethod
    def _documents(cls, agent: _Class) -> _Class:
        """Lists the fields under `**settings` in an agent's docstring."""
        lines = [
            f"        {_STOCK_NAMES.get(name, name)}: {rule.about()}."
            + (f" Default: {rule.default}." if rule.default is not None else "")
            for name, rule in settings_of(cls).items()
        ]
        agent.__doc__ = (agent.__doc__ or "").replace("{settings}", "\n".join(["", *lines]))
        return agent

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

    def _arguments(self, kind: type["RecurrentConfig"]) -> dict[str, Any]:
        """The fields of `kind`, as the agent's keywords."""
        return {_STOCK_NAMES.get(name, name): vars(self)[name] for name in settings_of(kind)}

    def _gammas(self) -> tuple[float, ...]:
        return (*(self.shorter_gammas or ()), self.gamma)

    def _gammas_below(self) -> tuple[float, ...]:
        return tuple(low for low in self._shorter_gammas if low < self.gamma)

    def _heads(self) -> int | None:
        """The `heads` of a network that fits."""
        return len(self._gammas()) if self.shorter_gammas else None


@dataclasses.dataclass(frozen=True)
class DqnConfig(RecurrentConfig):
    choose_discount: bool = setting(
        True,
        "act by the discount whose episodes have earned most; otherwise gamma acts",
        needs=("shorter_gammas", lambda config: config.shorter_gammas),
        topic=LEARNING,
    )
    value_rescaling: bool = setting(False, "learn R2D2's squashed values", topic=LEARNING)

    _lambda: ClassVar = 0.8
    _shorter_gammas: ClassVar = (0.0, 0.9, 0.99)

    def resolved(self: _Self) -> _Self:
        return super().resolved()._or_else(shorter_gammas=self._gammas_below())


@dataclasses.dataclass(frozen=True)
class SacConfig(RecurrentConfig):
    gamma: float = 0.99
    target_tau: float = 0.2
    head_updates: int = 8
    longest_hold: int = 30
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
    entropy_in_targets: bool = setting(
        False, "count later steps' entropy as reward", topic=EXPLORATION
    )

    _lambda: ClassVar = 0.6
    _shorter_gammas: ClassVar = (0.0, 0.8)

    def _for_kind_of_action(self, is_discrete: bool) -> Any:
        config = self._or_else(shorter_gammas=self._gammas_below() if is_discrete else ())
        return config._or_else(minimum_alpha=0.1 if config.shorter_gammas else 0.0)
