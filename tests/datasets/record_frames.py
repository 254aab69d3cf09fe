"""Stores frames with the installed releases: python -m tests.datasets.record_frames HOW NAME

HOW is `ours`, `minari`, `minari-raw` or `codes`. The folders of `recorded/frames` name their
writers.
"""

import os
import sys
from pathlib import Path

import numpy as np
from gymnasium import spaces


def slope(*channels):
    """Smooth, so that JPEG changes it little."""
    rows = np.add.outer(np.arange(3) * 40, np.add.outer(np.arange(32), np.arange(34)))
    return np.uint8(np.add.outer(rows, np.arange(channels[0]) * 9) if channels else rows)


FRAMES = {"grey": slope(), "rgb": slope(3), "one": slope(1), "four": slope(4), "six": slope(6)}

if __name__ == "__main__":
    how, name = sys.argv[1:]
    root = Path(__file__).with_name("recorded") / ("" if how == "codes" else "frames")
    os.environ["MINARI_DATASETS_PATH"] = str(root)
    if how == "ours":
        from tfa_ext import datasets

        datasets.write(root / name, [datasets.episode(FRAMES, [0, 1], [1, 1], terminated=True)])
        sys.exit()
    import minari

    fields = {key: FRAMES[key] for key in (("grey", "rgb") if how == "minari" else FRAMES)}
    fields = {"codes": np.uint8([[1, 5, 2]] * 3)} if how == "codes" else fields
    steps = {"actions": [0, 1], "rewards": [1, 1], "terminations": [0, 1], "truncations": [0, 0]}
    minari.create_dataset_from_buffers(
        name,
        [minari.data_collector.EpisodeBuffer(observations=fields, **steps)],
        observation_space=spaces.Dict(
            {key: spaces.Box(0, 255, rows.shape[1:], np.uint8) for key, rows in fields.items()}
        ),
        action_space=spaces.Discrete(2),
        **({"jpeg_encoding": False} if how == "minari-raw" else {}),
    )
