"""What a loop reports, and how it reports a loss that is not finite."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Progress(NamedTuple):
    """What one call of `FusedLoop.run` did.

    Attributes:
      episodes: The episodes that ended.
      mean_return: Their mean return, or NaN if none did.
      mean_length: Their mean length, or NaN.
      mean_loss: The mean loss of the updates, or NaN if none ran.
      mean_reward: The mean reward of a step, which a task without ends has too.
    """

    episodes: int
    mean_return: float
    mean_length: float
    mean_loss: float
    mean_reward: float = np.nan


def summarize(
    episodes: float, returns: float, lengths: float, loss: float, updates: int
) -> Progress:
    """From sums to means."""
    ended = episodes or np.nan
    return Progress(int(episodes), returns / ended, lengths / ended, loss / (updates or np.nan))


@contextlib.contextmanager
def nan_as_error(steps: tf.Variable) -> Iterator[None]:
    """Explains a bare `FloatingPointError`, and the error of a stock agent's own check."""
    try:
        yield
    except (FloatingPointError, tf.errors.InvalidArgumentError) as error:
        is_bare = isinstance(error, FloatingPointError) and not error.args
        if not is_bare and not re.search(r"(?i)loss is inf or nan", str(error)):
            raise
        raise FloatingPointError(
            f"The loss became NaN or infinite by step {int(steps.numpy())}. Lower the learning "
            "rate, or scale the rewards or observations down."
        ) from None
