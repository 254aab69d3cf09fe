"""The one interface of a batch of environments, whatever library they come from."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfa_ext.environments._backends.members import Member, Team
from tfa_ext.environments._backends.validator import StepValidator
from tfa_ext.environments._description import Task


class Batch:
    """Mixed into a batched `PyEnvironment` or a `TFEnvironment`.

    Every batch keeps one contract. A true end has discount 0, and a time limit keeps its discount.
    A LAST step holds the final observation, and the step after it is a FIRST. Steps fit the specs.

    Attributes:
      validator: Holds the steps to what the environment declares.
      members: The environments in this process, as the user's function built them.
      team: What steps them, unless a library steps the whole batch.
      task: The `Task` that a member has as its attribute.
      time_limit: The most steps in an episode, where that is known.
      has_own_bounds: Whether the declared bounds are the user's to fix.
      frame_stack: The frames in an observation, if each step is sure to bring one new frame.
      code_grids: The highest code of each field that is declared as pixels, but holds codes.
      action_space: gym's or gymnasium's, whose float64 bounds float32 may round outwards.
      compute_reward: A goal task's function of that name.
      compute_terminated: Likewise.
    """

    validator: StepValidator
    members: Sequence[Any] = ()
    team: Team[Member] | None = None
    task: Task | None = None
    time_limit: int | None = None
    has_own_bounds = True
    frame_stack = 1
    code_grids: Mapping[str, int] = {}
    action_space: Any = None
    compute_reward: Callable[..., Any] | None = None
    compute_terminated: Callable[..., Any] | None = None

    # From the TF-Agents class.
    observation_spec: Callable[[], Any]
    action_spec: Callable[[], Any]
    time_step_spec: Callable[[], Any]
    reset: Callable[[], Any]
    step: Callable[[Any], Any]
    seed: Callable[[int | None], Any]
    close: Callable[[], None]

    if TYPE_CHECKING:

        @property
        def batch_size(self) -> int: ...

    def member_infos(self) -> Sequence[Any]:
        """Each member's `info` from its last step."""
        return []

    def first_losses(self) -> list[bool]:
        """Whether each member's first episode since `reset` was cut by the death of its worker."""
        return [False] * self.batch_size

    def first_metrics(self) -> list[Mapping[str, float]]:
        """The `info["metrics"]` with which each member's first episode since `reset` ended."""
        return [{}] * self.batch_size

    def first_successes(self) -> list[bool | None]:
        """Whether each member's first episode since `reset` was a success, if it says so."""
        return [None] * self.batch_size

    def first_attempt_returns(self) -> list[Sequence[float]]:
        """Under `attempts`, each attempt's return in each member's first episode, if it ended."""
        return [()] * self.batch_size

    def take_metrics(self) -> dict[str, float]:
        """The means of `info["metrics"]` over the episodes that ended since the last call."""
        self.validator.flush()
        return {}

    def has_fault(self) -> tf.Tensor:
        """In a graph, where nothing can raise: whether `raise_for_fault` would."""
        return tf.constant(False)

    def raise_for_fault(self) -> None:
        """Raises for a step inside a graph that broke the contract."""


def task_of(env: Any) -> Task | None:
    """Other libraries' classes use the name `task` for things of their own."""
    task = getattr(env, "task", None)
    return task if isinstance(task, Task) else None
