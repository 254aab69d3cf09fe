"""Any controller can be scored, alone or against another."""

import csv
import json
import shutil

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tests import toy_envs
from tests.commands import call
from tfa_ext import training
from tfa_ext.training import Run, _judging
from tfa_ext.training._evaluation import scores, trace
from tfa_ext.training._storage import records

SMALL = {"verbose": False, "xla": False, "eval_episodes": 4}


class Weather(gymnasium.Env):
    """The weather pays far more than matching the cue does. Episodes last one to three steps."""

    observation_space = gymnasium.spaces.Box(0, 3, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1.0, luck=100.0):
        self.pay, self.luck = pay, luck

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length = self.np_random.integers(1, 4)
        return self._seen(), {}

    def step(self, action):
        reward = self.pay * (action == self.cue) + self.np_random.normal(0, self.luck)
        self.left -= 1
        return self._seen(), reward, not self.left, False, {"metrics": {"length": self.length}}

    def _seen(self):
        self.cue = self.np_random.integers(2)
        return np.float32([self.cue, self.left])


class Matches:
    def __call__(self, observation):
        return int(observation[0])


class Misses:
    def __call__(self, observation):
        return 1 - observation[0]


def naive(kind, seed, **options):
    env, controller, rewards, done = Weather(**options), kind(), [], False
    observation, _ = env.reset(seed=seed)
    while not done:
        observation, reward, done, *_ = env.step(controller(observation))
        rewards.append(reward)
    return rewards


def test_a_class_is_scored_as_a_plain_loop_scores_it():
    result = training.evaluate(Matches, Weather, episodes=21, seed=5, env_options={"pay": 3})
    played = [naive(Matches, seed, pay=3) for seed in range(5, 26)]
    np.testing.assert_allclose(result.returns, list(map(sum, played)), rtol=1e-4)
    expected = stats.ttest_1samp(result.returns, 0).confidence_interval()
    np.testing.assert_allclose(result.interval, expected, rtol=1e-5)
    # Short episodes are followed by others while long ones go on, and those must not count.
    assert result.metrics == {"length": pytest.approx(np.mean(list(map(len, played))))}


def test_a_class_is_built_anew_for_each_episode():
    class Counts:
        """Matches only on an episode's first step."""

        calls = 0

        def __call__(self, observation):
            self.calls += 1
            return observation[0] if self.calls == 1 else 1 - observation[0]

    result = training.evaluate(Counts, Weather, episodes=40, env_options={"luck": 0})
    assert set(result.returns) == {1}


def test_pairing_shows_a_difference_that_the_spread_hides():
    found = training.compare(Matches, Misses, Weather, episodes=20)
    ours, theirs = found.evaluations
    assert ours.interval[0] < theirs.mean < ours.interval[1]
    expected = stats.ttest_rel(ours.returns, theirs.returns).confidence_interval()
    np.testing.assert_allclose(found.interval, expected, rtol=1e-5)
    assert found.verdict == "better" and "Matches is better than" in str(found)
    assert scores.paired(("a", "b"), theirs, ours).verdict == "worse"
    assert (
        str(scores.paired(("a", "b"), ours, ours)) == "With 20 episodes, one cannot tell a from b."
    )


@pytest.mark.parametrize(
    ("count", "verdict"), [(1, "cannot tell"), (3, "cannot tell"), (6, "better")]
)
def test_a_few_equal_wins_are_no_verdict(count, verdict):
    wins, losses = (scores.Evaluation(value, 0, (value,) * count) for value in (1, 0))
    assert scores.paired(("a", "b"), wins, losses).verdict == verdict


def giving(action):
    return lambda: lambda observation: action


@pytest.mark.parametrize(
    ("controller", "error", "message"),
    [
        *((giving(a), ValueError, "gave the action") for a in (2, 0.5, None, [0, 1], "up")),
        (lambda observation: 0, ValueError, "built without arguments"),
        (lambda: 0, ValueError, "needs a method __call__"),
        (lambda: lambda observation: {}["own"], KeyError, "own"),
        ("nowhere:Rule", ValueError, "Cannot load the controller"),
        ("no/such/folder", FileNotFoundError, "holds no run"),
    ],
)
def test_a_controllers_mistake_is_named(controller, error, message):
    with pytest.raises(error, match=message):
        training.evaluate(controller, Weather)


class Choosy(gymnasium.Env):
    """One step, which pays the integer that was chosen. The mask in `info` forbids the first."""

    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Tuple(
        [gymnasium.spaces.Discrete(3, start=4), gymnasium.spaces.Box(-np.inf, np.inf, (1,))]
    )

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": np.array([0, 1, 1], np.int8)}

    def step(self, action):
        assert abs(action[1]) < 10
        return 0, float(action[0]), True, False, {}


def test_random_draws_legal_actions_evenly_and_follows_the_seed():
    returns = training.evaluate("random", Choosy, episodes=200).returns
    assert set(returns) == {5, 6} and 70 < returns.count(5) < 130
    assert training.evaluate("random", Choosy, episodes=200).returns == returns
    assert training.evaluate("random", Choosy, episodes=200, seed=1).returns != returns
    assert 4 in training.evaluate("random", Choosy, episodes=30, action_mask="none").returns


@pytest.mark.filterwarnings("ignore:.*had not ended")
@pytest.mark.parametrize("env", [toy_envs.GymnasiumEcho, "tf/Pendulum-v1"], ids=["nest", "tensors"])
def test_random_and_a_class_act_in_any_space(env):
    echo = env is toy_envs.GymnasiumEcho
    rule = (lambda: lambda observation: observation) if echo else giving(9.0)
    found = training.compare(rule, "random", env, episodes=2, eval_max_steps=5)
    assert [each.cut for each in found.evaluations] == [(0, 1)] * 2 and "cut at 5" in str(found)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A run that matches the cue. Also its folder as it was at step 1, and its evaluations."""
    root = tmp_path_factory.mktemp("learned")
    settings = {"warmup_steps": 50, "updates_per_step": 1, "learning_rate": 0.01, "n_step": 1}
    settings.update(env_options={"luck": 0}, gamma=0.5, reward_scale=2, eval_interval=750)
    with Run("dqn", Weather, root / "run", hidden_sizes=(32,), **settings, **SMALL) as run:
        shutil.copytree(run.learn(1).root_dir, root / "early")
        seen = []

        class Watch(training.Callback):
            def on_evaluation(self, run, evaluation):
                seen.append(evaluation)

        yield run.learn(1500, [Watch(), training.Baseline("random")]), root / "early", seen


def test_a_run_scores_alike_open_and_by_its_folder_and_on_a_changed_task(learned):
    run, _, _ = learned
    expected = training.evaluate(Matches, Weather, env_options={"luck": 0})
    for controller in (run.root_dir, run.root_dir / "best_policy"):
        assert training.evaluate(controller, Weather) == expected
    assert run.evaluate(10, 0) == expected
    assert training.evaluate(run, env_options={"pay": 2}).mean == 2 * expected.mean
    # The run's task, with its options, also holds for a rule that comes first.
    assert training.compare(Matches, run.root_dir, Weather, episodes=4).difference == 0
    assert run.evaluate(10, 0, deterministic=False) == expected


@pytest.mark.parametrize("has_export", [True, False])
def test_after_a_kill_the_checkpoint_is_scored_and_nothing_is_written(
    learned, tmp_path, has_export
):
    run, early, _ = learned
    folder = shutil.copytree(run.root_dir, tmp_path / "killed")
    for name in ("policy", "best_policy"):
        shutil.rmtree(folder / name)
        if has_export:
            shutil.copytree(early / name, folder / name)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "steps": 9000, "finished": False}))
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    for policy in ("final", "best"):
        with _judging.playbacks([folder], _judging.Choices(Weather, policy=policy)) as (playback,):
            step = 1500 if policy == "final" else run._live.store._best_step
            assert str(playback.controller).endswith(f"weights of step {step}") and step > 1
            assert playback.evaluate(10, 0) == run.evaluate(10, 0)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_a_trace_has_each_step_with_the_value_beside_the_return(learned, tmp_path):
    run, _, evaluations = learned
    with _judging.playbacks([run.root_dir], _judging.Choices(Weather, needs_agent=True)) as (play,):
        values = play.controller.values()
        trace.save([trace.of_episode(e.rows, 0.5, values) for e in play.episodes(3, 0)], tmp_path)
    with (tmp_path / "trace.csv").open() as file:
        rows = [{name: float(text) for name, text in row.items()} for row in csv.DictReader(file)]
    lengths = [len(naive(Matches, seed)) for seed in range(3)]
    steps = [(number, step) for number, length in enumerate(lengths) for step in range(length)]
    assert [(row["episode"], row["step"]) for row in rows] == steps
    for row in rows:
        assert (row["action"], row["reward"]) == (row["observation[0]"], 1)
        assert row["discounted_return"] == 2 - 2 * 0.5 ** row["observation[1]"]
        assert row["predicted_value"] == pytest.approx(row["discounted_return"], abs=0.15)
    assert (tmp_path / "trace.png").stat().st_size > 10_000
    assert abs(evaluations[-1].value_gap) < 0.15


def test_a_recurrent_agents_traced_values_are_those_it_acts_by_also_from_an_export(tmp_path):
    small = {"cell": "lru", "rnn_sizes": (8,), "num_envs": 2, "warmup_steps": 50, **SMALL}
    with Run("recurrent_dqn", Weather, tmp_path, **small) as run:
        run.learn(300)
        shutil.rmtree(tmp_path / "checkpoints")
        with _judging.playbacks([tmp_path], _judging.Choices(Weather, needs_agent=True)) as (play,):
            rows = max((e.rows for e in play.episodes(8, 0)), key=lambda rows: len(rows.reward))
            traced = play.controller.values().along(rows)
        state, expected = None, []
        for observation, reward in zip(rows.observation, [0, *rows.reward]):
            _, state, found = run.predict(observation, state, reward, with_scores=True)
            expected.append(found["values"].max())
    assert len(expected) == 4
    np.testing.assert_allclose(traced, expected, rtol=1e-3, atol=1e-3)


def scalars(folder):
    found = {}
    for path in sorted(folder.glob("events.*")):
        for event in tf.compat.v1.train.summary_iterator(str(path)):
            for value in event.summary.value:
                found.setdefault(value.tag, {})[event.step] = float(tf.make_ndarray(value.tensor))
    return found


def test_tensorboard_has_the_baseline_the_metrics_and_the_gap(learned):
    run, _, evaluations = learned
    chance = training.evaluate("random", Weather, episodes=100, env_options={"luck": 0})
    assert records.read_baseline(run.root_dir) == ("random", chance.mean, chance.std, 100, 0)
    line = scalars(run.root_dir / "tensorboard/baseline")["eval/return_mean"]
    assert line == pytest.approx({0: chance.mean, 1500: chance.mean})
    own = scalars(run.root_dir / "tensorboard")
    assert own["eval/length"][1500] == evaluations[-1].metrics["length"]
    assert own["eval/value_gap"][1500] == pytest.approx(evaluations[-1].value_gap)
    # An untrained network predicts about 0, where about 1 comes.
    assert own["eval/value_gap"][1] < -0.1


def test_a_baseline_lasts_until_the_evaluated_task_changes(learned, tmp_path, monkeypatch):
    monkeypatch.setattr("tfa_ext.training._storage.export.export", lambda *_: None)
    folder = shutil.copytree(learned[0].root_dir, tmp_path / "run")
    for options, lasts in [({}, True), ({"pay": 2}, False)]:
        Run.load(folder, Weather, eval_env_options=options, verbose=False).learn(1500).close()
        found = [(folder / name).exists() for name in ("baseline.json", "tensorboard/baseline")]
        assert found == [lasts, lasts]


def test_a_metric_that_is_a_flag_gets_the_interval_of_a_share():
    won = scores.Episode(1, 1, None, False, None, (), {"won": 1.0})
    assert scores.summarize([won] * 8, 9).metric_intervals["won"] == pytest.approx((0.676, 1), 1e-3)


def test_a_warm_start_is_evaluated_first_and_stays_the_best_if_training_harms_it(learned):
    source, _, _ = learned
    settings = {"hidden_sizes": (32,), "env_options": {"luck": 0}, "eval_seed": 0, **SMALL}

    class Spoil(training.Callback):
        def on_progress(self, run, metrics):
            for variable in run.agent.trainable_variables:
                variable.assign(0 * variable)

    with Run("dqn", Weather, init_from=source.root_dir, **settings) as run:
        first, last = run.learn(5, Spoil()).evaluations
        assert (first.step, first.return_mean) == (0, source.evaluate(4, 0).mean)
        assert last.return_mean < first.return_mean and run._live.store._best_step == 0


def test_a_policy_can_draw_its_actions(tmp_path):
    settings = {"env_options": {"luck": 0}, "previous_action_reward": True, **SMALL}
    with Run("a2c", Weather, tmp_path, **settings) as run:
        run.save()
        drawn = run.evaluate(100, 0, deterministic=False)
        assert drawn == run.evaluate(100, 0, deterministic=False) != run.evaluate(100, 0)
        actions, state = run.predict(np.ones((50, 2)), deterministic=False)
        assert set(actions) == {0, 1}
        with pytest.raises(ValueError, match="`previous_action` holds 2"):
            run.predict(np.ones((50, 2)), state, 0, previous_action=[2] * 50)
    # An untrained policy is all but uniform.
    assert drawn.mean == pytest.approx(drawn.metrics["length"] / 2, abs=0.25)
    again = training.evaluate(tmp_path, Weather, episodes=100, deterministic=False)
    assert again.mean == pytest.approx(drawn.mean, abs=0.35)
    with pytest.raises(ValueError, match="Only a run can draw"):
        training.evaluate(tmp_path / "policy", Weather, deterministic=False)


def test_the_command_sets_a_rule_against_chance_on_a_changed_task():
    rule = "tfa_ext.environments:BaseStock"
    flags = "--env=Inventory-v0", "--against=random", '--env_options={"lead": 2}', "--episodes=8"
    result = call("evaluate", rule, *flags)
    expected = training.evaluate(rule, "Inventory-v0", episodes=8, env_options={"lead": 2})
    assert (result.returncode, result.stderr) == (0, "")
    lines = result.stdout.splitlines()
    assert lines[0] == f"Return {expected} over 8 episodes of Inventory-v0"
    assert lines[2].startswith(f"  fill_rate: {expected.metrics['fill_rate']:.5g} (95% interval")
    assert lines[-2].startswith("Difference") and lines[-1] == f"{rule} is better than random."
