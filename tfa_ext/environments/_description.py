"""What an environment tells a training run about itself."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Task:
    """An environment's own settings and held-out data, which `Run` and the commands apply.

    Give it to an environment's class, or to the function that builds one, as the attribute `task`.
    Subclasses and `functools.partial`s inherit it.

        class Shop(gymnasium.Env):
            task = Task(settings={"ppo": {"gamma": 0.9}}, held_out={"year": 2024})

    Args:
      settings: For each agent, by its name or its `module:Class`, the values that replace its
        defaults on this task. What the user sets still comes first.
      held_out: The options that evaluation builds the environment with, in place of training's,
        so that it plays on data which the agent has not learned from.
      validation: The options of a third set of episodes, on which `best_policy` is chosen, since
        choosing it on the held-out data would flatter it there. By default, training's.
      has_mask: Whether a field or an `info` entry called `mask` holds the legal actions. One called
        `action_mask` always does.
      files: The options that are paths, each with a line of help. A run stores them as absolute
        paths, so that it can be resumed from any directory.
      opponents: For a two-player task, the values of its `opponent` option that name scripted
        players. Under `self_play`, they share the games that the run's past policies do not take.

    Raises:
      TypeError: If an argument is of another type, or `settings` is not a mapping of mappings.
    """

    settings: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    held_out: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    opponents: Sequence[Any] = ()
    validation: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    has_mask: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.opponents, list | tuple):
            raise TypeError(f"A Task's opponents must be a tuple, not {self.opponents!r}.")
        for name in ("settings", "held_out", "files", "validation"):
            if not isinstance(value := getattr(self, name), Mapping):
                raise TypeError(f"A Task's {name} must be a dict, not {value!r}.")
        if not all(isinstance(values, Mapping) for values in self.settings.values()):
            raise TypeError(
                "A Task's settings are given for each agent, as in {'ppo': {'gamma': 0.9}}, "
                f"but these are {self.settings}."
            )

    @property
    def hides_data(self) -> bool:
        """Whether evaluation plays on data that must choose nothing, and teach nothing."""
        return bool(self.held_out) and self.held_out != self.validation
