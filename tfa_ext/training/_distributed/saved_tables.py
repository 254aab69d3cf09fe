"""The checkpoints of a server's tables.

Reverb names them in local time and keeps the one whose name sorts last, which after a change of
the clock is not the newest. So it writes into an empty folder, from which they are numbered here.
"""

import importlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfa_ext._system import _paths
from tfa_ext.training._distributed import tables

_KEPT = 2
_NUMBERED = "number-"
_INCOMING = ".incoming"


class SavedTables:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / _INCOMING).mkdir(parents=True, exist_ok=True)
        self.collect()

    def checkpointer(self, reverb: Any) -> Any:
        """One that starts from the newest checkpoint."""
        root = _paths.literal(self._folder)
        newest = [str(root / path.name) for path in self._whole()[-1:]]
        return reverb.checkpointers.DefaultCheckpointer(str(root / _INCOMING), "", *newest)

    def collect(self) -> None:
        """Numbers what Reverb has written, and deletes all but the newest whole checkpoints."""
        for path in (self._folder / _INCOMING).iterdir():
            if _is_whole(path):
                number = 1 + max(map(_number, self._whole()), default=0)
                path.rename(self._folder / f"{_NUMBERED}{number:09d}")
            else:
                shutil.rmtree(path)
        kept = {*self._whole()[-_KEPT:], self._folder / _INCOMING}
        for path in set(filter(Path.is_dir, self._folder.iterdir())) - kept:
            shutil.rmtree(path)

    def set_rate_limits(self, new_tables: Sequence[Any]) -> None:
        """Puts their rate limiters into the newest checkpoint, whose own would replace them."""
        if not (whole := self._whole()):
            return
        protos = importlib.import_module("reverb.cc.checkpointing.checkpoint_pb2")
        path = _paths.literal(self._folder) / whole[-1].name / "tables.tfrecord"
        records = tf.data.TFRecordDataset(str(path), "ZLIB").as_numpy_iterator()
        stored = [protos.PriorityTableCheckpoint.FromString(record) for record in records]
        wanted = {table.name: table.info.rate_limiter_info for table in new_tables}
        changed = [_set_limit(table, wanted[table.table_name]) for table in stored]
        if not any(changed):
            return
        draft = path.with_suffix(".partial")
        with tf.io.TFRecordWriter(str(draft), "ZLIB") as writer:
            for checkpoint in stored:
                writer.write(checkpoint.SerializeToString())
        draft.replace(path)

    def _whole(self) -> list[Path]:
        """Oldest first. Format 1 kept Reverb's names, so there the time of writing decides."""
        whole = filter(_is_whole, self._folder.iterdir())
        return sorted(whole, key=lambda path: (_number(path), (path / "DONE").stat().st_mtime_ns))


def _set_limit(table: Any, wanted: Any) -> bool:
    """Whether the stored table's limit was another."""
    limiter = table.rate_limiter
    names = ("samples_per_insert", "min_size_to_sample", "min_diff", "max_diff")
    if all(getattr(limiter, name) == getattr(wanted, name) for name in names):
        return False
    for name in names:
        setattr(limiter, name, getattr(wanted, name))
    if table.table_name == tables.EXPERIENCE:
        # As if the new ratio had always held, or one side would first wait for the other's past.
        beyond_warm_up = max(limiter.insert_count - wanted.min_size_to_sample, 0)
        limiter.sample_count = int(beyond_warm_up * wanted.samples_per_insert)
    return True


def _is_whole(path: Path) -> bool:
    return (path / "DONE").exists()


def _number(path: Path) -> int:
    return int(path.name.removeprefix(_NUMBERED)) if path.name.startswith(_NUMBERED) else 0
