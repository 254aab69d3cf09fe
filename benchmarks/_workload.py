"""The rows that every buffer is measured on."""

import numpy as np

ENVS, FEATURES, EPISODE_ROWS, ROWS_HELD = 16, 64, 100, 100_000
BATCH, WINDOW = 32, 32
STEPS_IN_GRAPH = 1000


def cycle(staggered: bool = False) -> list[dict[str, np.ndarray]]:
    """One episode's worth of adds. Staggered environments end their episodes at different steps."""
    rng = np.random.default_rng(0)
    offsets = np.arange(ENVS) * (EPISODE_ROWS // ENVS) * staggered

    def step_type(step: int) -> np.ndarray:
        position = (step + offsets) % EPISODE_ROWS
        return np.select([position == 0, position == EPISODE_ROWS - 1], [0, 2], 1).astype(np.int32)

    return [
        {
            "step_type": step_type(step),
            "observation": rng.normal(size=(ENVS, FEATURES)).astype(np.float32),
            "action": rng.integers(2, size=ENVS),
            "next_step_type": step_type(step + 1),
            "reward": np.ones(ENVS, np.float32),
            "discount": np.ones(ENVS, np.float32),
        }
        for step in range(EPISODE_ROWS)
    ]
