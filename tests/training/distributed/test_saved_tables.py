import os

import numpy as np
import pytest

from tfa_ext.training._distributed import tables
from tfa_ext.training._distributed.saved_tables import SavedTables

reverb = pytest.importorskip("reverb")


def table(samples_per_insert):
    limiter = reverb.rate_limiters.SampleToInsertRatio(samples_per_insert, 2, 50.0)
    selectors = reverb.selectors.Uniform(), reverb.selectors.Fifo()
    return reverb.Table(tables.EXPERIENCE, *selectors, 100, limiter)


def serve(folder, samples_per_insert, inserts):
    """The table's info at the start. It saves after the inserts."""
    saved = SavedTables(folder)
    saved.set_rate_limits([table(samples_per_insert)])
    server = reverb.Server([table(samples_per_insert)], None, saved.checkpointer(reverb))
    client = server.localhost_client()
    info = client.server_info()[tables.EXPERIENCE]
    with client.trajectory_writer(1) as writer:
        for _ in range(inserts):
            writer.append([np.zeros(1)])
            writer.create_item(tables.EXPERIENCE, 1.0, [writer.history[0][-1]])
        writer.flush(timeout_ms=20_000)
    client.checkpoint()
    saved.collect()
    server.stop()
    return info


def test_a_restart_takes_a_new_rate_limit_and_the_newest_tables_whatever_the_clock_said(tmp_path):
    folder = tmp_path / "tables[1]"
    assert serve(folder, 1.0, inserts=30).current_size == 0
    # As format 1 named it, under a clock that has since been put back.
    ahead = (folder / "number-000000001").rename(folder / "2999-01-01T00:00:00+14:00")
    os.utime(ahead / "DONE", (2**32, 2**32))

    # Had the old count of samples stayed, these inserts would wait for ever.
    info = serve(folder, 8.0, inserts=2)
    assert (info.current_size, info.rate_limiter_info.samples_per_insert) == (30, 8)
    assert serve(folder, 8.0, inserts=1).current_size == 32
    assert serve(folder, 8.0, inserts=0).current_size == 33
    assert len(list(folder.glob("*/DONE"))) == 2
