"""Datasets that Minari recorded, and ours as Minari loads them."""

import json
import shutil
from pathlib import Path

import minari
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.specs import BoundedArraySpec

from tests import rows as R
from tests.datasets import record, record_frames
from tfa_ext import datasets

pytestmark = pytest.mark.quick
RECORDED = Path(__file__).with_name("recorded")
EPISODES = [R.to_trajectory(R.episode(3)), R.to_trajectory(R.episode(2, "limit", number=1))]


def assert_same(ours, theirs):
    tf.nest.assert_same_structure(ours, theirs)
    for one, other in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs)):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("name", record.TASKS)
def test_what_minari_recorded_is_what_the_environment_gave(name):
    dataset, played = datasets.read(RECORDED / name), list(record.play(record.TASKS[name]()))
    assert len(dataset) == len(list(dataset)) == record.EPISODES
    assert {terminated for *_, terminated in played} == {False, True}
    for episode, (observations, actions, rewards, terminated) in zip(dataset, played):
        stacked = tf.nest.map_structure(lambda *steps: np.stack(steps), *observations)
        if name == "nested-v0":
            stacked["word"] = stacked["word"].astype(bytes).astype(object)
        assert_same(episode.observation, stacked)
        actions = tf.nest.map_structure(lambda *steps: np.stack(steps), *actions, actions[-1])
        assert_same(episode.action, actions)
        steps = len(rewards)
        assert episode.reward.tolist() == [*rewards, 0]
        assert episode.discount.tolist() == [1] * (steps - 1) + [not terminated, 1]
        assert episode.step_type.tolist() == [R.FIRST] + [R.MID] * (steps - 1) + [R.LAST]
        assert episode.next_step_type.tolist() == [*episode.step_type[1:], R.FIRST]


@pytest.mark.parametrize("name", record.TASKS)
def test_minari_loads_our_copy_as_it_loads_its_own(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert datasets.write(tmp_path / name, datasets.read(RECORDED / name)) == record.EPISODES
    ours, theirs = minari.load_dataset(name), minari.MinariDataset(RECORDED / name / "data")
    for fact in ("total_steps", "observation_space", "action_space", "dataset_id"):
        assert getattr(ours.spec, fact) == getattr(theirs.spec, fact)
    for one, other in zip(ours, theirs, strict=True):
        for field in ("observations", "actions", "rewards", "terminations", "truncations"):
            np.testing.assert_equal(getattr(one, field), getattr(other, field))
    assert list(minari.list_local_datasets()) == [name]


def test_every_dtype_and_picture_comes_back_bit_for_bit(tmp_path):
    rng = np.random.default_rng(0)
    shapes = [
        (128,),
        (7, 7, 3),
        (4, 40, 40),
        (40, 33),
        *((40, 33, depth) for depth in (1, 2, 3, 4, 6)),
    ]
    observations = {
        "bytes": tuple(rng.integers(256, size=(4, *shape), dtype=np.uint8) for shape in shapes),
        "half": rng.normal(size=(4, 2)).astype(np.float16),
        "mask": rng.random((4, 5)) < 0.5,
        "small": np.int8([-3, 0, 1, 9]),
    }
    episode = datasets.episode(observations, [0, 2, 1], [0.1, 2, 3], terminated=False)
    episode.discount[:3] = 0.5, 0, 0.25
    datasets.write(tmp_path, [episode], action_spec=BoundedArraySpec((), np.int64, 0, 2))
    assert_same(list(datasets.read(tmp_path)), [episode])
    theirs = minari.MinariDataset(tmp_path / "data")
    assert theirs.action_space == spaces.Discrete(3)
    assert_same(theirs[0].observations["bytes"], observations["bytes"])
    assert theirs.observation_space["bytes"].contains([rows[0] for rows in observations["bytes"]])


def test_a_write_replaces_nothing_unasked_and_leaves_nothing_half_done(tmp_path):
    folder = tmp_path / "a [name]"

    def failing():
        yield EPISODES[0]
        assert not (folder / "data").exists() or len(datasets.read(folder)) == 2
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        datasets.write(folder, failing())
    assert not folder.exists()
    datasets.write(folder, EPISODES)
    with pytest.raises(FileExistsError, match="holds a dataset"):
        datasets.write(folder, EPISODES[:1])
    with pytest.raises(KeyboardInterrupt):
        datasets.write(folder, failing(), overwrite=True)
    assert [len(episode.reward) for episode in datasets.read(folder)] == [4, 3]
    datasets.write(folder, (e for e in datasets.read(folder) if len(e.reward) > 3), overwrite=True)
    assert len(datasets.read(folder)) == 1
    assert [path.name for path in folder.iterdir()] == ["data"]
    (tmp_path / "data").mkdir()
    with pytest.raises(FileExistsError, match="not a dataset"):
        datasets.write(tmp_path, EPISODES, overwrite=True)


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "no episode"),
        (EPISODES[0], r"pass \[episode\]"),
        ([{"observations": 1}], "Episode 0.*a dict.*datasets.episode"),
        ([R.to_trajectory(R.episode(2) * 2)], "FIRST in row 0 and nowhere else"),
        ([EPISODES[0]._replace(observation=np.array([["a", "b"]] * 4))], "one UTF-8 string a step"),
        ([EPISODES[0]._replace(observation=np.array([b"\xff"] * 4, object))], "one UTF-8 string"),
        ([EPISODES[0]._replace(observation={"x": np.zeros(4), "y": {}})], "an empty dict"),
        ([EPISODES[0]._replace(observation=np.zeros(4, complex))], "cannot hold complex"),
        ([EPISODES[0]._replace(action=np.zeros(3))], "must have 4 rows"),
        ([EPISODES[0]._replace(observation={"a/b": np.zeros(4)})], "named 'a/b'"),
        (
            [EPISODES[0], EPISODES[1]._replace(observation=np.zeros((3, 5), np.float32))],
            r"Episode 1.*`observations` is float32\[5\].*float32\[3\]",
        ),
    ],
)
def test_episodes_that_cannot_be_written_are_named(episodes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        datasets.write(tmp_path / "new", episodes)
    assert not list(tmp_path.iterdir())


def changed(**values):
    def change(data):
        metadata = json.loads((data / "metadata.json").read_text()) | values
        kept = {name: value for name, value in metadata.items() if value is not None}
        (data / "metadata.json").write_text(json.dumps(kept))

    return change


def rewritten(change):
    return lambda data: (file := data / "main_data.hdf5").write_bytes(change(file.read_bytes()))


OBSERVED = EPISODES[1].observation.tobytes()
DAMAGE = {
    "cut short": rewritten(lambda content: content[:-500]),
    "one value": rewritten(lambda content: content.replace(OBSERVED, b"\1" + OBSERVED[1:])),
    "no arrays": lambda data: (data / "main_data.hdf5").unlink(),
    "no metadata": lambda data: (data / "metadata.json").unlink(),
    "half the metadata": lambda data: (data / "metadata.json").write_text('{"total_epi'),
    "a killed writer": lambda data: shutil.move(data, data.with_name(".partial-0")),
    "an episode lost": changed(total_episodes=3),
    "steps lost": changed(total_steps=9),
    "never named": changed(dataset_id=None),
    "a bound": lambda data: (file := data / "metadata.json").write_text(
        file.read_text().replace("807", "806")
    ),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_dataset_is_refused_by_name(damage, tmp_path, capsys):
    datasets.write(tmp_path / "mine", EPISODES)
    damage(tmp_path / "mine" / "data")
    with pytest.raises(ValueError, match="The dataset .*mine is (damaged or )?unfinished"):
        list(datasets.read(tmp_path / "mine"))
    assert not capsys.readouterr().out
    with pytest.raises(FileNotFoundError, match="other holds no Minari dataset"):
        datasets.read(tmp_path / "other")


def test_no_flipped_bit_is_read_as_data(tmp_path):
    datasets.write(tmp_path, EPISODES)
    wanted, random, refused = list(datasets.read(tmp_path)), np.random.default_rng(0), 0
    for file in (tmp_path / "data").iterdir():
        good = file.read_bytes()
        for place in random.choice(np.flatnonzero(np.frombuffer(good, np.uint8)), 200):
            flipped = bytearray(good)
            flipped[place] ^= 1 << random.integers(8)
            file.write_bytes(flipped)
            try:
                found = list(datasets.read(tmp_path))
            except ValueError:
                refused += 1
                continue
            assert_same(found, wanted)
        file.write_bytes(good)
    assert refused > 200


def test_a_dataset_without_spaces_imports_nothing_that_it_names(tmp_path, capsys):
    datasets.write(tmp_path, EPISODES)
    changed(action_space=None, env_spec='{"id": "A-v0", "entry_point": "this:s"}')(
        tmp_path / "data"
    )
    with pytest.raises(ValueError, match="cannot be read: it has no action_space"):
        datasets.read(tmp_path)
    assert not capsys.readouterr().out


@pytest.mark.parametrize("folder", sorted(RECORDED.glob("frames/*")), ids=lambda path: path.name)
def test_frames_are_read_whichever_release_stored_them(folder):
    (episode,) = datasets.read(folder)
    for name, found in episode.observation.items():
        wanted = record_frames.FRAMES[name]
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        assert np.abs(found - wanted.astype(int)).max() <= (8 if "jpeg" in folder.name else 0)
    if folder.name.startswith("ours-beside"):
        assert_same(minari.MinariDataset(folder / "data")[0].observations, record_frames.FRAMES)


def test_numbers_that_minari_stored_as_jpeg_are_refused_for_that():
    with pytest.raises(ValueError, match="cannot be read: .* stored as JPEG.* datasets.write"):
        list(datasets.read(RECORDED / "codes-as-jpeg-v0"))


def test_minari_lists_a_dataset_in_a_namespace(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    datasets.write(tmp_path / "team/door/mine-v0", EPISODES)
    assert list(minari.list_local_datasets()) == ["team/door/mine-v0"]
    assert minari.load_dataset("team/door/mine-v0").total_episodes == 2


def test_a_full_disk_is_one_error_and_keeps_the_old_dataset(tmp_path):
    resource = pytest.importorskip("resource")
    datasets.write(tmp_path, EPISODES)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, before[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            datasets.write(tmp_path, EPISODES * 300, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert len(list(datasets.read(tmp_path))) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_what_a_killed_writer_leaves_is_read_and_then_cleared_but_a_live_draft_stays(tmp_path):
    def meanwhile():
        yield EPISODES[0]
        datasets.write(tmp_path, EPISODES * 2, overwrite=True)
        yield from EPISODES

    datasets.write(tmp_path, EPISODES)
    shutil.copytree(tmp_path / "data", tmp_path / ".partial-0/data")
    (tmp_path / "data").rename(tmp_path / ".replaced")
    assert len(datasets.read(tmp_path)) == 2
    with pytest.raises(FileExistsError):
        datasets.write(tmp_path, EPISODES)
    assert (
        datasets.write(tmp_path, meanwhile(), overwrite=True) == len(datasets.read(tmp_path)) == 3
    )
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
