"""How DQN(λ) and PQN learn. Each field is an argument of the agent, and a flag."""

import contextlib
import dataclasses
from typing import Any, Literal

from tfa_ext._system._setting import LEARNING, TASK, AgentConfig, setting

_RULES = ("median", "bounded")


def _lambda_as_text(value: Any) -> str:
    if value in _RULES:
        return value
    with contextlib.suppress(TypeError, ValueError):
        if 0 <= float(value) <= 1:
            return str(float(value))
    raise ValueError(f"lambda_ must be a number from 0 to 1, median or bounded, not {value!r}.")


@dataclasses.dataclass(frozen=True)
class LambdaConfig(AgentConfig):
    gradient_clipping: float = 10.0
    lambda_: str = setting(
        "0.8",
        "a number from 0 to 1; median, for each step's median return over 21 lambdas; or bounded, "
        "for the largest lambda that keeps a sequence within max_td_error",
        convert=_lambda_as_text,
        topic=LEARNING,
    )
    estimator: Literal["peng", "watkins"] = setting(
        "peng",
        "peng's returns follow every action, and watkins' stop before one that is not greedy",
        topic=LEARNING,
    )
    max_td_error: float = setting(
        0.025,
        "for a bounded lambda, the highest mean squared distance of returns from states' values",
        low=0,
        needs=("lambda_=bounded", lambda config: config.lambda_ == "bounded"),
        topic=LEARNING,
    )
    reward_scale: float = setting(1.0, "multiplies rewards", low=0, topic=TASK)
    normalize_rewards: bool = setting(
        False,
        "learn values in units of a typical reward, so that small rewards are not lost in noise",
        needs=("batches of several steps", lambda config: vars(config).get("entry_length") != 1),
        topic=LEARNING,
    )

    def _arguments(self, kind: type[AgentConfig]) -> dict[str, Any]:
        lambda_ = self.lambda_ if self.lambda_ in _RULES else float(self.lambda_)
        return {**super()._arguments(kind), "lambda_": lambda_}


@dataclasses.dataclass(frozen=True)
class PqnConfig(LambdaConfig):
    lambda_: str = "0.65"
    num_epochs: int = setting(
        4,
        "passes over a rollout, whose returns are computed once",
        low=1,
        may_change=True,
        topic=LEARNING,
    )
    num_minibatches: int = setting(
        8,
        "gradient steps in a pass; with memory, each takes whole sequences",
        low=1,
        may_change=True,
        topic=LEARNING,
    )
