"""Measures a policy's memory, and writes the table and the picture."""

import csv
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfa_ext._system import _versions
from tfa_ext._system._intervals import in_words, margin
from tfa_ext.training._lookback.copies import Copies
from tfa_ext.training._lookback.forgetting import Forgetting
from tfa_ext.training._lookback.influence import influence
from tfa_ext.training._rounds import ENDLESS_STEPS

EPISODES = 32
_FEWEST_EPISODES = 4
_SHOWN_EPISODES = 3
# The time grows with the square of an episode's steps, so endless ones are kept to this.
_ENDLESS_STEPS_MEASURED = 200
_BLUE = "#0072B2"


class MemoryProfile(NamedTuple):
    """How far back a policy looks. As text, it is the finding in words.

    Attributes:
      needed: The fewest earlier steps with which the policy keeps its return.
      steps: Each number of earlier steps that was tried, rising. The last is the whole episode.
      returns: The mean return with each.
      margins: Half the width of each mean's 95% interval.
      influence: For a few episodes, `[decisions, steps]`: how much each step moved each decision.
      lengths: Those episodes' steps. Above 128, a row or a column stands for several.
      cut_at: The steps after which episodes were cut, or 0 if all of them ended.
    """

    needed: int
    steps: tuple[int, ...]
    returns: tuple[float, ...]
    margins: tuple[float, ...]
    influence: tuple[np.ndarray, ...]
    lengths: tuple[int, ...]
    cut_at: int = 0

    def __str__(self) -> str:
        whole, without = (
            in_words(mean, (mean - half, mean + half))
            for mean, half in ((self.returns[at], self.margins[at]) for at in (-1, 0))
        )
        cut = f" in the first {self.cut_at:,} steps of an episode" if self.cut_at else ""
        return (
            f"The policy needs {self.needed} earlier step{'s' * (self.needed != 1)} for its return "
            f"of {whole}{cut}. With its memory erased before every step, the same policy scores "
            f"{without}. That shows what this policy relies on, not what the task needs: an agent "
            "trained without memory may do better."
        )

    def save(self, folder: str | Path) -> None:
        """Writes `memory.csv` and `memory.png`.

        Args:
          folder: Where to write them. It is made if need be.
        """
        (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
        with (folder / "memory.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["steps", "return_mean", "return_low", "return_high"])
            for steps, mean, half in zip(self.steps, self.returns, self.margins):
                writer.writerow([steps, *(f"{x:.6g}" for x in (mean, mean - half, mean + half))])
        _draw(self, folder / "memory.png")


def measure(
    policy: Any,
    env: Any,
    sees_actions: bool,
    episodes: int,
    seed: int,
    max_steps: int | None,
    say: Callable[[str], None] = lambda _: None,
) -> MemoryProfile:
    """`sees_actions` says that the state ends with the previous action. `max_steps` is `None` for a
    task that may have no end. `say` gets a line after each trial."""
    if min(episodes, env.batch_size) < _FEWEST_EPISODES:
        raise ValueError(
            f"Measuring memory takes at least {_FEWEST_EPISODES} episodes side by side, not "
            f"{min(episodes, env.batch_size)}. Ask for more."
        )
    _versions.require("matplotlib", "reports")
    copies = Copies(policy, env.time_step_spec(), sees_actions)
    trials = Forgetting(copies, env, episodes, seed, max_steps or ENDLESS_STEPS)
    if max_steps is None and trials.whole.is_cut.any():
        say(f"Episodes exceed {ENDLESS_STEPS:,} steps. Set eval_max_steps to choose their length.")
        trials = Forgetting(copies, env, episodes, seed, _ENDLESS_STEPS_MEASURED)
    needed = trials.needed(say)
    steps, returns = zip(*sorted(trials.returns.items()))
    lengths = trials.whole.lengths[: env.batch_size]
    return MemoryProfile(
        needed,
        steps,
        tuple(float(each.mean()) for each in returns),
        tuple(float(margin(each)) for each in returns),
        tuple(influence(copies, trials.whole.steps, lengths, at) for at in range(_SHOWN_EPISODES)),
        tuple(lengths[:_SHOWN_EPISODES].tolist()),
        steps[-1] if trials.whole.is_cut.any() else 0,
    )


def _draw(profile: MemoryProfile, path: Path) -> None:
    figure = _versions.require("matplotlib.figure", "reports").Figure((8, 6), layout="constrained")
    names = list(range(len(profile.influence)))
    panels = figure.subplot_mosaic([["return"] * len(names), names])
    figure.suptitle(textwrap.fill(str(profile), 105), fontsize="medium")

    curve = panels["return"]
    means, margins = np.array(profile.returns), np.array(profile.margins)
    curve.fill_between(
        profile.steps, means - margins, means + margins, color=_BLUE, alpha=0.15, linewidth=0
    )
    curve.plot(profile.steps, means, "o-", color=_BLUE, markersize=4)
    curve.axvline(profile.needed, color="black", linestyle=":", linewidth=1)
    curve.set(xlabel="earlier steps that the state is rebuilt from", ylabel="return, 95% interval")
    curve.grid(alpha=0.25)
    curve.spines[["top", "right"]].set_visible(False)

    largest = max(each.max() for each in profile.influence) or 1
    for name, moved, length in zip(names, profile.influence, profile.lengths):
        # Dots, since in a long episode the one cell that matters would be too small to see.
        decisions, swapped = np.nonzero(moved)
        order = np.argsort(sizes := moved[decisions, swapped])
        span, last = -(-length // len(moved)), length - 1
        panels[name].fill([0, 0, last], [0, last, last], color="0.94")
        image = panels[name].scatter(
            *(span * each[order] for each in (swapped, decisions)),
            s=2 + 20 * sizes[order] / largest,
            c=sizes[order],
            cmap="viridis_r",
            vmin=0,
            vmax=largest,
            linewidths=0,
        )
        panels[name].set_aspect("equal")
        panels[name].set(xlabel="swapped step", ylabel="" if name else "decision at step")
        panels[name].set_title(f"episode {name + 1}", fontsize="small")
        panels[name].spines[:].set_visible(False)
    figure.colorbar(
        image, ax=[panels[name] for name in names], label="change in the action", shrink=0.8
    )
    figure.savefig(path, dpi=110)
