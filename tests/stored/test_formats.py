"""What earlier releases stored must open whole. Never rewrite these files to make a test pass."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests import rows as R
from tests.stored import make, probes
from tfa_ext import replay_buffers, reports
from tfa_ext.training import Run, _config
from tfa_ext.training._components import RunComponents
from tfa_ext.training._distributed import tables
from tfa_ext.training._distributed.saved_tables import SavedTables
from tfa_ext.training._storage import files, records

STORED = Path(__file__).parent


def cell_marks(folder):
    return [pytest.mark.default_cell] * ('"taped"' in (folder / "config.json").read_text())


@pytest.fixture(
    params=[
        pytest.param(path, id=path.name, marks=cell_marks(path / "recurrent_dqn"))
        for path in sorted(STORED.glob("format_*"))
    ]
)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.mark.quick
@pytest.mark.parametrize("name", make.BUFFERS)
@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("*/buffers")), ids=lambda path: path.parent.name
)
def test_a_buffer_goes_on_where_it_stopped(stored, name):
    restored, fresh = make.BUFFERS[name](), make.BUFFERS[name]()
    tf.train.Checkpoint(buffer=restored).read(str(stored / name)).assert_consumed()
    if name == "prioritized":
        rows, info = restored.sample(50, 2)
        shares = info.probabilities / (1 + rows.observation[:, 0, 2]) ** 0.9
        np.testing.assert_allclose(shares, shares[0], rtol=1e-5)
    for step, column in enumerate(R.columns(make.PLANS, 13)):
        for buffer in [fresh, restored] if step >= 11 else [fresh]:
            buffer.add_batch(make.wide_rows(column))

    def contents(buffer):
        return list(buffer.as_dataset(single_deterministic_pass=True).as_numpy_iterator())

    assert len(contents(fresh)) > 1
    np.testing.assert_equal(contents(restored), contents(fresh))


def assert_opens_whole(run, source, name):
    expected = json.loads((source / "behaviour.json").read_text())[name]
    values = {"q_values": probes.q_values(run.agent)} if "q_values" in expected else {}
    probes.assert_alike({**probes.of_run(run), **values}, expected)
    if (source / name / "fingerprint.json").exists():
        expected = json.loads((source / name / "fingerprint.json").read_text())
        assert make.fingerprint(run) == pytest.approx(expected, rel=1e-6)
    if len(run.evaluations) == 1 and name != "actors":
        # The best policy is the last, and its copies are known only by their order.
        last = [variable.numpy() for variable in run.policy.variables()]
        with run._live.store._best.in_use():
            np.testing.assert_equal([variable.numpy() for variable in run.policy.variables()], last)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        pytest.param(
            path.parent,
            name,
            id=f"{path.parent.name}/{name}",
            marks=[pytest.mark.quick] * (name == "recurrent_dqn") + cell_marks(path.parent / name),
        )
        for path in sorted(STORED.glob("*format_*/behaviour.json"))
        for name in json.loads(path.read_text())
    ],
)
def test_a_run_opens_whole_and_computes_what_it_did(source, name, tmp_path):
    folder = shutil.copytree(source / name, tmp_path / "run")
    with Run.load(folder, verbose=False, trust=True) as run:
        assert_opens_whole(run, source, name)


@pytest.mark.parametrize(
    ("source", "name"),
    [("janggi_format_1", "."), ("tasks_format_1", "masked_dqn"), ("tasks_format_1", "shifted")],
)
def test_an_old_run_is_saved_in_todays_format_and_opens_again(source, name, tmp_path):
    folder = shutil.copytree(STORED / source / name, tmp_path / "run")
    with Run.load(folder, trust=True) as run:
        run.save()
    config = files.read_config(folder)
    assert config.format_version == records.FORMAT_VERSION
    assert not {"q-only", "by-shape"} & set(map(str, config.settings.values()))
    with Run.load(folder, trust=True) as run:
        assert_opens_whole(run, STORED / source, name)


def test_an_old_run_goes_on_learning_and_is_reported(stored):
    with Run.load(stored / "recurrent_dqn", verbose=False, xla=False) as run:
        before = int(run.agent.train_step_counter)
        assert run.learn(100).agent.train_step_counter.numpy() > before
    assert "| recurrent_dqn | 1 | 100 |" in reports.write_report(stored, stored / "report")


def test_a_run_with_actors_and_its_servers_tables_open(stored):
    reverb = pytest.importorskip("reverb")
    run, folder = Run.load(stored / "actors"), stored / "actors" / files.SERVER_FOLDER
    assert run.agent.train_step_counter.numpy() > 0
    components = RunComponents(_config.choose(None, None, {}, files.find_server_config(folder)))
    checkpointer = SavedTables(folder / "tables").checkpointer(reverb)
    server = reverb.Server(tables.build(components, 0), checkpointer=checkpointer)
    address = f"127.0.0.1:{server.port}"
    buffer = replay_buffers.ReverbReplayBuffer(
        run.agent.collect_data_spec, tables.EXPERIENCE, None, address
    )
    assert buffer.num_frames() == buffer.capacity
    assert np.isfinite(run.agent.loss(buffer.sample(4)[0]).loss)
    tables.Weights(components, address).pull()
    assert components.steps.numpy() > 0
    server.stop()
