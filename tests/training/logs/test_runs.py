"""Runs that learn from logs alone, and estimates from logs."""

import json
import shutil

import gymnasium
import numpy as np
import pandas as pd
import pytest

from tests.commands import call, output_of
from tests.own_parts import Diary
from tfa_ext import datasets, training
from tfa_ext.training import Run
from tfa_ext.training._storage import records

STEPS = 4
COLUMNS = {
    **{"episode": "visit", "step": "day", "observation": ["sign", "is_last"]},
    **{"action": "door", "reward": "pay", "terminated": "over"},
}
ONE_THREAD = dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OPENBLAS_NUM_THREADS"), "1")
SMALL = {"rnn_sizes": (16,), "hidden_sizes": (16,), "xla": False}


class Cue(gymnasium.Env):
    """Shows a sign once, and at the end pays for the door that it named. Door 2 is never right."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.door = 0, self.np_random.integers(2)
        return np.float32([2 * self.door - 1, 0]), {}

    def step(self, action):
        self.steps += 1
        is_over = self.steps == STEPS
        seen = np.float32([0, self.steps == STEPS - 1])
        return seen, float(is_over and action == self.door), is_over, False, {}


def cue_logs(episodes=400):
    """Of a controller that guesses between two doors."""
    random, day = np.random.default_rng(0), np.arange(STEPS)
    right, doors = (
        random.integers(2, size=(episodes, 1)),
        random.integers(2, size=(episodes, STEPS)),
    )
    last = np.broadcast_to(day == STEPS - 1, doors.shape).astype(int)
    cells = {
        **{"visit": np.arange(episodes)[:, None] + 0 * day, "day": day + 0 * doors, "door": doors},
        **{"sign": (2 * right - 1) * (day == 0), "is_last": last, "over": last},
        "pay": last * (doors == right),
    }
    return pd.DataFrame({name: column.ravel() for name, column in cells.items()})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    cue_logs().sample(frac=1, random_state=0).to_csv(folder / "visits.csv", index=False)
    said = output_of(
        "train",
        *(f"--logs={folder}/visits.csv", f"--root_dir={folder}/run", "--steps=150"),
        f"--columns={json.dumps({**COLUMNS, 'action_bounds': [0, 2]})}",
        *(
            "--rnn_sizes=16",
            "--hidden_sizes=16",
            "--learning_rate=0.01",
            "--threads=1",
        ),
    )
    return folder / "run", said


def test_it_learns_what_the_logged_controller_did_not_know(trained):
    folder, said = trained
    assert training.evaluate(folder, Cue, policy="best", episodes=16).mean == 1
    assert records.read_evaluations(folder)[-1].return_mean == pytest.approx(1, abs=0.1)
    assert "Estimated return" in said
    assert records.read_baseline(folder).return_mean == cue_logs().pay.sum() / 400


def test_the_command_estimates_from_another_form_of_the_logs(trained, tmp_path):
    cue_logs().to_csv(tmp_path / "sorted.csv", sep=";")
    said = output_of("evaluate", trained[0], f"--logs={tmp_path}/sorted.csv", **ONE_THREAD)
    found = json.loads((trained[0] / "estimate.json").read_text())
    assert "The policy is better than the logs." in said
    assert found["covered"] is True
    assert found["logged"] == cue_logs().pay.sum() / 400 < found["low"] <= found["high"]
    assert found["estimate"] == pytest.approx(1, abs=0.05)
    assert found["episodes"] == 80
    assert found["estimate"] == pytest.approx(
        records.read_evaluations(trained[0])[-1].return_mean, abs=0.02
    )


def test_it_resumes_and_judges_any_actions(trained, tmp_path):
    shutil.copytree(trained[0], tmp_path / "run")
    with Run.load(tmp_path / "run", verbose=False) as run:
        run.learn(160, diary := Diary())
        assert diary.events == ["start", 160, "end"]
        assert [row.step for row in run.evaluations] == [150, 160]
        assert int(run.agent.train_step_counter) == 160
        assert run.evaluations[-1].return_mean > 0.9
        assert training.estimate(run).verdict == "better"

        estimator = run._live.judge.reporting
        rows = estimator.part.rows
        signs = rows.observation["observation"][estimator.part.starts, 0]
        wrong = estimator.estimate(np.repeat(np.int64(signs < 0), estimator.part.lengths))
        assert (wrong.verdict, wrong.estimate) == ("worse", pytest.approx(0, abs=0.1))
        assert estimator.estimate(rows.action).verdict == "cannot tell"
        untried = estimator.estimate(np.full_like(rows.action, 2))
        assert (untried.covered, untried.verdict) == (False, "cannot tell")
        assert "do not cover" in str(untried)
        assert untried.estimate == untried.low


def test_it_predicts_and_converts_without_its_logs(trained, tmp_path):
    shutil.copytree(trained[0], folder := tmp_path / "run")
    with Run.load(folder, logs=tmp_path / "gone.csv", verbose=False) as run:
        for door in (0, 1):
            action, state = run.predict([2 * door - 1, 0])
            for step in range(1, STEPS):
                action, state = run.predict([0, step == STEPS - 1], state, 0.0)
            assert action == door
        with pytest.raises(FileNotFoundError, match=r"gone\.csv"):
            run.learn(200)
        for play in (
            run.evaluate,
            lambda: training.evaluate(run),
            lambda: training.evaluate(folder),
        ):
            with pytest.raises(ValueError, match=r"no environment.*--logs"):
                play()
    said = output_of("evaluate", folder, f"--export={tmp_path}/policy.tflite", **ONE_THREAD)
    assert "Return" not in said
    assert (tmp_path / "policy.tflite").exists()


def test_an_episode_stays_held_out_when_the_logs_grow():
    def held_out(split):
        return {float(total) for part in split[1:3] for total in part.returns}

    logs = cue_logs(100).assign(pay=lambda frame: frame.over * frame.visit)
    with Run(logs=logs[logs.visit < 50], columns=COLUMNS, verbose=False, **SMALL) as run:
        components = run._live.components
        before, after = components.own_logs, components.split(components.open_logs(logs[::-1]))
    assert [len(part.starts) for part in before[:3]] == [35, 5, 10]
    assert held_out(before) == {total for total in held_out(after) if total < 50}
    assert not held_out(after) & set(after.learning.returns)


def test_floats_improve_on_a_dataset_and_values_stay_possible(tmp_path):
    random = np.random.default_rng(0)

    def episode():
        seen, actions = random.uniform(-1, 1, (21, 1)), random.uniform(-1, 1, (20, 1))
        rewards = 1 - np.abs(actions - seen[:-1] / 2)[:, 0] / 1.5
        return datasets.episode(np.float32(seen), np.float32(actions), rewards, terminated=False)

    datasets.write(tmp_path / "logs-v0", [episode() for _ in range(100)])
    settings = {**SMALL, "rnn_sizes": (), "gamma": 0.9, "learning_rate": 0.01}
    with Run(logs=tmp_path / "logs-v0", verbose=False, **settings) as run:
        run._live.loop.run(300)
        assert 6 < run._live.components.metrics()["q_mean"] < 10
        # Cloning would give 0 everywhere, and so be off by 0.25.
        seen = np.linspace(-1, 1, 50, dtype=np.float32)[:, None]
        assert np.abs(run.predict(seen)[0] - seen / 2).mean() < 0.15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent": "ppo"}, "ppo needs an environment"),
        ({"env": "CartPole-P"}, "env has no effect"),
        ({"eval_episodes": 3}, "eval_episodes has no effect"),
        ({"columns": {}}, "keywords of datasets.from_table.*episode"),
        ({"columns": {**COLUMNS, "reward": "profit"}}, "profit"),
        ({"logs": cue_logs(7)}, "At least 8 episodes"),
        ({"logs": [1, 2]}, "must be a path, a data frame"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        Run(**{"logs": cue_logs(20), "columns": COLUMNS, **arguments})


def test_flags_that_play_are_refused_beside_logs():
    assert "drop --against" in call("evaluate", "run", "--logs=a.csv", "--against=random").stderr
