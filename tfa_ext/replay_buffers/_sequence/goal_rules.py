"""Calls a task's `compute_reward` and `compute_terminated` on goals that it never saw."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

GoalFunction = Callable[[Any, Any, Any], Any]


def refuse_info(what: str) -> NoReturn:
    raise ValueError(
        f"compute_reward or compute_terminated reads {what}, which hindsight replay does not keep, "
        "so relabelled steps would be wrong. Put what it needs into the goals, or turn off `her`."
    )


class UnkeptInfo(dict):
    """An empty `info` that refuses to be read, and tells `on_lookup` of reads with a default."""

    def __init__(self, on_lookup: Callable[[str], None]) -> None:
        super().__init__()
        self._on_lookup = on_lookup

    def __getitem__(self, key: Any) -> NoReturn:
        refuse_info(f"info[{key!r}]")

    def __iter__(self) -> NoReturn:
        refuse_info("all of `info`")

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: Any) -> bool:
        self._on_lookup(key)
        return False

    def get(self, key: Any, default: Any = None) -> Any:
        self._on_lookup(key)
        return default


class GoalRules:
    """Both functions for `[N, ...]` goals. They are tried at once, so that a fault shows early."""

    def __init__(self, reward: GoalFunction, terminated: GoalFunction | None, spec: Any) -> None:
        self._reward, self._terminated = reward, terminated
        self._looked_up: set[str] = set()
        self._info = UnkeptInfo(self._looked_up.add)
        # The last goal is not reached. No axis of a goal is as long as the batch.
        size = max([2, *spec.shape]) + 1
        achieved = np.zeros((size, *spec.shape), spec.dtype.as_numpy_dtype)
        desired = achieved.copy()
        desired[-1] = 1
        self.rewards(achieved, desired)
        self.has_ends, self._takes_batches = terminated is not None, False
        if terminated is None:
            return
        try:
            terminated(achieved[-1], desired[-1], self._info)
        except NotImplementedError:
            self.has_ends = False
            return
        except IndexError:
            # It names an axis that one goal lacks.
            self._takes_batches = True
            return
        try:
            self._takes_batches = np.shape(terminated(achieved, desired, self._info)) == (size,)
        except (TypeError, ValueError):
            # Such as `bool(...)` of an array. Gymnasium-Robotics' own take one goal at a time.
            self._ends(achieved, desired)

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        rewards = np.asarray(self._reward(achieved, desired, self._info), np.float32)
        if rewards.shape != achieved.shape[:1]:
            raise ValueError(
                f"compute_reward gave the shape {rewards.shape} for {len(achieved)} goals. Make it "
                "take a batch, and return one reward for each goal."
            )
        return rewards

    def relabelled(
        self,
        reached: np.ndarray,
        old: np.ndarray,
        new: np.ndarray,
        paid: np.ndarray,
        real: np.ndarray,
    ) -> np.ndarray:
        """The rewards for the `new` goals, where the `real` rows were `paid` for the `old` ones.

        A function that asks `info` for an entry gets its default. That is right only where the
        environment never gives the entry, and then it gives the stored rewards again.
        """
        rewards = self.rewards(reached, new)
        if self._looked_up and not np.allclose(
            self.rewards(reached, old)[real], paid[real], 1e-4, 1e-5
        ):
            refuse_info(" or ".join(f"info[{key!r}]" for key in sorted(self._looked_up)))
        return rewards

    def discounts(
        self, reached: np.ndarray, old: np.ndarray, new: np.ndarray, stored: np.ndarray
    ) -> np.ndarray:
        discounts, ended = stored.astype(np.float32), stored == 0
        if ended.any():
            discounts[ended] = self._ends(reached[ended], old[ended])
        return np.where(self._ends(reached, new), np.float32(0), discounts)

    def _ends(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        assert self._terminated is not None
        if self._takes_batches:
            return np.asarray(self._terminated(achieved, desired, self._info), bool)
        ends = [self._terminated(*goals, self._info) for goals in zip(achieved, desired)]
        return np.array(ends, bool).reshape(len(achieved))
