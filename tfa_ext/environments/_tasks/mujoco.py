"""EnvPool's tasks with positions or velocities only, as `envpool/HalfCheetah-P` and `-V`."""

from typing import NamedTuple

# An observation's positions come first, and then its velocities. Forces and the like may follow.
_POSITIONS_VELOCITIES_ALL = {
    "Ant": (13, 14, 27),
    "HalfCheetah": (8, 9, 17),
    "Hopper": (5, 6, 11),
    "Humanoid": (22, 23, 376),
    "HumanoidStandup": (22, 23, 376),
    "InvertedDoublePendulum": (5, 3, 11),
    "InvertedPendulum": (2, 2, 4),
    "Swimmer": (3, 5, 8),
    "Walker2d": (8, 9, 17),
}


class Part(NamedTuple):
    """The part `kept` of the `size` numbers that the task `whole` shows."""

    whole: str
    size: int
    kept: slice | list[int]


PARTS = {
    f"{name}-{letter}": Part(f"{name}-v4", size, kept)
    for name, (positions, velocities, size) in _POSITIONS_VELOCITIES_ALL.items()
    for letter, kept in (("P", slice(positions)), ("V", slice(positions, positions + velocities)))
}
# Its place and angle, and whether each leg touches the ground.
PARTS["LunarLander-P"] = Part("LunarLander-v3", 8, [0, 1, 4, 6, 7])
