import csv
import json

import numpy as np
import pytest
from PIL import Image

from tfa_ext import reports
from tfa_ext.reports import _runs, _statistics
from tfa_ext.training import presets
from tfa_ext.training._storage import records


def write_run(root, returns, agent="dqn", env="Maze", seed=0, every=10, planned=None, **settings):
    folder = root / f"run-{len(list(root.iterdir()))}"
    folder.mkdir()
    settings = {"env": env, "seed": seed, "gamma": 0.9, **settings}
    content = {"agent": agent, "steps": planned or every * len(returns), "settings": settings}
    records.write_versioned(folder / "config.json", content)
    rows = [records.EvalRow(every * i, value, 0.0, i / 2) for i, value in enumerate(returns, 1)]
    records.write_evaluations(folder, rows)
    return folder


def test_table_csv_and_pictures(tmp_path):
    write_run(tmp_path, [0, 30, 20])
    write_run(tmp_path, [0, 10, 40], seed=1)
    write_run(tmp_path, [99], seed=2, planned=30)
    write_run(tmp_path, [1, 2, 3], gamma=0.5)
    (write_run(tmp_path, [1]) / "eval.csv").write_text("step,return_mean\n10,oops\n")
    text = reports.write_report(tmp_path, tmp_path / "out", smooth=2)

    assert (
        "| Maze | dqn gamma=0.9 | 2 | 30 | 30.0 ± 10.0 | 35.0 ± 5.0 | 83% | -97.1 to 157.1 |"
        in text
    )
    assert "| Maze | dqn gamma=0.5 | 1 | 30 | 3.00 ± 0.00 |" in text
    assert "seed 2, is at step 10 of 30" in text
    assert "eval.csv, line 2" in text
    with (tmp_path / "out/results.csv").open() as file:
        assert [row["finished"] for row in csv.DictReader(file)].count("True") == 9
    for name in ("curves_steps.png", "curves_time.png"):
        colours = {
            colour
            for _, colour in Image.open(tmp_path / "out" / name).convert("RGB").getcolors(10**6)
        }
        assert {(0, 114, 178), (213, 94, 0)} <= colours


def test_a_baseline_is_a_line_and_a_row_and_cut_scores_are_marked(tmp_path):
    for seed in range(2):
        folder = write_run(tmp_path, [], seed=seed, planned=10)
        records.write_evaluations(folder, [records.EvalRow(10, 5.0, 0.0, 1.0, cut_at=1000)])
        records.write_baseline(folder, records.BaselineScore("a|b:$Rule", 7.0, 1.0, 2, 0))
    (write_run(tmp_path, [1]) / "baseline.json").write_text('{"format_version": 1}')
    text = reports.write_report(tmp_path, tmp_path / "out")
    assert text.count(r"| Maze | a\|b:\$Rule | 2 | 7 (95% interval -5.7062 to 19.706) |") == 1
    assert "| 5.00 ± 0.00 (episodes cut at 1,000 steps) |" in text
    assert "baseline.json is damaged" in text
    pixels = np.array(Image.open(tmp_path / "out/curves_steps.png").convert("RGB"))
    assert (pixels == 0x55).all(axis=2).sum(axis=1).max() > 300


def test_runs_on_a_server_share_no_curve_with_local_ones(tmp_path):
    write_run(tmp_path, [1])
    path = write_run(tmp_path, [2]) / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "actors": True}))
    groups, _ = _runs.find_groups([tmp_path])
    assert [group.label for group in groups] == ["dqn server=false", "dqn server=true"]


def test_uneven_steps_are_interpolated_never_extended_and_flagged(tmp_path):
    write_run(tmp_path, [10, 20, 30, 40])
    write_run(tmp_path, [0, 30], seed=1, every=15)
    (group,), notes = _runs.find_groups([tmp_path])
    curve = _statistics.curve(group.runs, "step")
    assert dict(zip(curve.x, curve.mean)) == {10: 10, 15: 7.5, 20: 15, 30: 30, 40: 40}
    assert list(curve.complete) == [0, 1, 1, 1, 0]
    assert list(_statistics.curve(group.runs[:1], "step", smooth=2).mean) == [10, 15, 25, 35]
    assert [note.split(":")[0] for note in notes] == ["Uneven evaluation steps", "Unequal lengths"]


def test_the_interquartile_mean_and_its_interval_match_a_naive_bootstrap():
    rng = np.random.default_rng(0)
    tasks = [rng.normal(mean, 0.1, 4) for mean in (0.2, 0.5, 0.6)]

    def naive(samples):
        return np.sort(np.concatenate(samples))[3:-3].mean()

    value, interval = _statistics.interquartile_mean(tasks)
    resampled = [naive([rng.choice(task, 4) for task in tasks]) for _ in range(4000)]
    assert value == pytest.approx(naive(tasks))
    np.testing.assert_allclose(interval, np.percentile(resampled, [2.5, 97.5]), atol=0.01)


def test_tasks_are_scaled_before_they_are_pooled(tmp_path):
    for seed in range(2):
        for env, low, high in (("Small", 0, 1), ("Large", -900, -100)):
            write_run(tmp_path, [low, high], "good", env, seed)
            write_run(tmp_path, [low, (low + high) / 2], "fair", env, seed)
    write_run(tmp_path, [1], "partial", "Small")
    text = reports.write_report(tmp_path, tmp_path / "out")
    assert "| good | 1.00 | 1.00 to 1.00 |" in text
    assert "| fair | 0.50 |" in text
    assert "not compared across them: partial" in text


def test_names_stay_text(tmp_path):
    write_run(tmp_path, [1], agent="_a$\\bad{$", env="=SUM(A1)|<b>$\\bad{$")
    text = reports.write_report(tmp_path, tmp_path / "out")
    assert r"| =SUM(A1)\|&lt;b&gt;" in text
    assert (tmp_path / "out/results.csv").read_text().splitlines()[1].startswith("'=SUM")


def test_mujoco_runs_stand_beside_the_published_peak(tmp_path):
    write_run(tmp_path, [100, 900, 300], "sac", "envpool/Hopper-v4")
    write_run(tmp_path, [100, 300, 700], "sac", "envpool/Hopper-v4", seed=1)
    write_run(tmp_path, [1, 2, 3], "dqn", "envpool/Hopper-v4")
    text = reports.write_report(tmp_path, tmp_path / "out")
    assert "| envpool/Hopper-v4 | sac | 30 | 600 | 3542 |" in text
    assert text.count("| dqn |") == 1


def amend(folder, **content):
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **content}))


def test_each_kind_of_damage_costs_only_its_own_run(tmp_path):
    root = tmp_path / "a[1]\\b"
    root.mkdir()
    write_run(root, [1, 2], agent="mine:Agent").rename(root / "[x]\\\udcff")
    header = b"step,return_mean,return_std,seconds\n"
    files = [
        ("eval.csv", bytes(range(256)) * 999),
        ("eval.csv", b"x" * 200_000),
        ("eval.csv", header + b"9" * 400 + b",1,0,1\n"),
        ("eval.csv", header + b"10,1e308,0,1\n20,-1e308,0,2\n"),
        ("eval.csv", header + b"10,nan,0,1\n"),
        ("config.json", bytes(100)),
        ("config.json", b"[]"),
        ("config.json", b"[" * 100_000),
    ]
    for name, content in files:
        (write_run(root, [5]) / name).write_bytes(content)
    contents = [
        {"agent": None},
        {"steps": "many"},
        {"settings": []},
        {"settings": {"env": {}, "seed": 0}},
        {"settings": {"env": "Maze", "seed": []}},
        {"changes": 3},
        {"changes": [{"step": 1, "settings": {"gamma": [1]}}]},
        {"format_version": 99},
    ]
    for content in contents:
        amend(write_run(root, [5]), **content)
    (write_run(root, [5]) / "config.json").unlink()
    with (write_run(root, [3, 4], agent="mine:Agent", seed=1) / "eval.csv").open("a") as file:
        file.write("30,9" + "\0" * 200_000)
    write_run(root, [7], agent="\0\ud800" + "x" * 10**5)
    text = reports.write_report(root, root / "out")
    assert "| Maze | mine:Agent | 2 | 20 | 3.00 ± 1.00 |" in text
    assert text.count("Left out") == len(files) + len(contents) + 1


def test_stopped_runs_count_and_changed_settings_are_told(tmp_path):
    write_run(tmp_path, [1, 2, 3])
    amend(write_run(tmp_path, [9], seed=1, planned=30), stopped_early=True)
    changes = [
        {"step": 10, "settings": {"gamma": [0.5, 0.7], "eval_episodes": [1, 2]}},
        {"step": 20, "settings": {"gamma": [0.7, 0.9]}},
    ]
    amend(write_run(tmp_path, [4, 4, 4], seed=2), changes=changes)
    text = reports.write_report(tmp_path, tmp_path / "out")
    assert "| Maze | dqn gamma=0.9 | 2 | 10 to 30 | 6.00 ± 3.00 |" in text
    assert "| dqn gamma=0.5→0.7→0.9 | 1 |" in text
    assert "gamma from 0.7 to 0.9 at step 20" in text
    assert "Stopped early" in text and "Unfinished" not in text


def test_a_setting_that_an_older_format_lacks_parts_no_seeds(tmp_path):
    def found():
        groups, notes = _runs.find_groups([tmp_path])
        return {group.label: [run.seed for run in group.runs] for group in groups}, notes

    amend(write_run(tmp_path, [1]), format_version=1)
    write_run(tmp_path, [1], seed=1, init_from="elsewhere")
    assert found() == (
        {"dqn": [0, 1]},
        ["Mixed releases: the older runs of dqn on Maze lack init_from."],
    )
    write_run(tmp_path, [1], seed=2, init_from=presets.Dqn().init_from)
    assert sorted(found()[0].values()) == [[0, 2], [1]]
    assert not found()[1]
