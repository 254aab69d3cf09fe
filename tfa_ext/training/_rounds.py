"""One episode in each environment of a batch, none of which a worker's death has cut."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tfa_ext.environments._backends.batch import Batch

ENDLESS_STEPS = 1000
"""Where episodes are cut while nothing shows that the task has an end."""
_Played = TypeVar("_Played")
_TRIES = 5


def whole_round(batch: Batch, play: Callable[[], Sequence[_Played]], count: int) -> list[_Played]:
    """`play` seeds and resets the batch, and gives each member's first episode.

    It is called again until each of the first `count` members has come through once.
    """
    count, whole = min(count, batch.batch_size), dict[int, _Played]()
    for _ in range(_TRIES):
        for member, (episode, is_lost) in enumerate(zip(play()[:count], batch.first_losses())):
            if not is_lost:
                whole.setdefault(member, episode)
        if len(whole) == count:
            return [whole[member] for member in range(count)]
    raise RuntimeError(
        f"A worker died in each of {_TRIES} tries at one evaluation episode, so there is no score. "
        "Fix the environment, or see its error with actors=0."
    )
