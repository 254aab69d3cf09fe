"""The scores of Tianshou v0.5.0's MuJoCo benchmark, to set beside a report's own.

Each is the highest point of the mean over 10 seeds, within 1M steps (REINFORCE: 3M) of a `-v3`
task.
"""

import re

from tfa_ext.reports._runs import Group

_AGENTS = ("reinforce", "a2c", "npg", "trpo", "ppo", "ddpg", "td3", "sac")
_PEAKS = {
    "Ant": (475, 3485, 2358, 2867, 3258, 990, 5116, 5850),
    "HalfCheetah": (884, 1830, 3485, 4471, 5784, 11719, 10201, 12139),
    "Hopper": (396, 1253, 1915, 2046, 2609, 2197, 3472, 3542),
    "Walker2d": (412, 1092, 2503, 3827, 3589, 1401, 3982, 5007),
    "Swimmer": (35, 37, 32, 41, 67, 144, 104, 44),
    "Humanoid": (438, 1726, 765, 810, 787, 177, 5190, 5489),
    "Reacher": (-10.5, -6.7, -4.5, -5.1, -4.1, -3.3, -2.7, -2.6),
    "InvertedPendulum": (999, 1000, 1000, 1000, 1000, 1000, 1000, 1000),
    "InvertedDoublePendulum": (1060, 9258, 9243, 8435, 9231, 8364, 9349, 9360),
}


def peak(group: Group) -> float | None:
    """The published score of the group's agent and task, if there is one."""
    task = re.fullmatch(r"(?:envpool/|gymnasium/)?(\w+)-v[345]", group.env)
    scores = dict(zip(_AGENTS, _PEAKS.get(task[1], ()) if task else ()))
    return scores.get(group.runs[0].agent)
