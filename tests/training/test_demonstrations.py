"""Runs that learn from recorded episodes."""

import gymnasium
import minari
import numpy as np
import pytest
import tensorflow as tf
from minari.data_collector import EpisodeBuffer
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tests.commands import output_of
from tests.own_parts import Diary
from tfa_ext import agents, datasets, environments, networks, replay_buffers, shapes
from tfa_ext.agents._common import imitation
from tfa_ext.training import Callback, Run
from tfa_ext.training._demonstrations.mixture import Mixture, Share

SMALL = {"verbose": False, "hidden_sizes": (16,), "buffer_size": 2000, "eval_episodes": 16}
# Without rewards, only cloning can teach an agent.
SMALL["reward_scale"] = 0.0
MEMORY = {"num_envs": 2, "input_sizes": (8,), "rnn_sizes": (8,), "cell": "gru", "xla": False}


class Copy(gymnasium.Env):
    """Pays for the action that has the observation's sign, on steps where the mask allows it."""

    task = environments.Task(has_mask=True)
    observation_space = gymnasium.spaces.Dict(
        mask=gymnasium.spaces.MultiBinary(3), sign=gymnasium.spaces.Box(48, 52, (1,))
    )
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.sign = -1, 0
        return self.step(0)[0], {}

    def step(self, action):
        reward, self.sign = float(action == self.sign), self.np_random.choice([-1, 1])
        self.steps += 1
        seen = {"mask": np.int8([1, self.steps % 2, 1]), "sign": np.float32([50 + self.sign])}
        return seen, reward, self.steps == 9, False, {}


def copies(count=8, **changes):
    for signs in np.random.default_rng(0).choice([-1, 1], (count, 10)):
        masks = np.int8([[1, step % 2, 1] for step in range(10)])
        arrays = {"mask": masks, "sign": 50.0 + signs[:, None], "action": signs[:-1]} | changes
        action = arrays.pop("action")
        yield datasets.episode(arrays, action, np.ones(9), terminated=True)


@pytest.fixture(scope="module")
def copied(tmp_path_factory):
    datasets.write(folder := tmp_path_factory.mktemp("copy"), copies())
    return folder


class Stop(Callback):
    def on_progress(self, run, metrics):
        run.stop()


def test_a_run_learns_before_it_acts_resumes_and_goes_on(copied, tmp_path):
    settings = {"demonstrations": copied, "pretrain_updates": 150, "learning_rate": 0.01}
    more = {"warmup_steps": 20, "priority_exponent": 0.5, "xla": False}
    run = Run("dqn", Copy, tmp_path, **SMALL, **settings, **more).learn(0, Stop())
    assert (run.agent.train_step_counter, run.evaluations) == (100, ())
    run, diary = Run.load(tmp_path, Copy, verbose=False), Diary()
    run.learn(0, diary)
    assert (run.agent.train_step_counter, run.steps, run.buffer.num_frames()) == (150, 0, 0)
    assert [row[:2] for row in run.evaluations] == [(0, 9)] and diary.events == ["start", 0, "end"]
    assert run.learn(100).agent.train_step_counter == 150 + 40
    assert [row[:2] for row in run.evaluations] == [(0, 9), (100, 9)]
    assert Run.load(tmp_path, Copy, demonstrations="").evaluate(4).mean == 9


@pytest.mark.parametrize("agent", ["recurrent_dqn", "recurrent_sac"])
def test_a_run_supplies_history_scale_and_recurrent_state(agent, copied):
    windows = {"sequence_length": 4, "stride": 2, "burn_in": 0, "batch_size": 8}
    settings = {"demonstrations": copied, "pretrain_updates": 60, "learning_rate": 0.02}
    run = Run(agent, Copy, **SMALL, **MEMORY, **windows, **settings).learn(0)
    assert run.evaluations[0].return_mean > 8.5
    components = run._live.components
    stored = next(components.demonstrations.buffer.episodes())
    action = next(copies()).action + 1
    assert stored.action.tolist() == action.tolist()
    assert stored.observation["previous_action"].tolist() == [0, *action[:-1]]
    state = run.agent.policy.get_initial_state(1)
    for step in range(3):
        rows = tf.nest.map_structure(lambda field: tf.constant(field[step : step + 1]), stored)  # noqa: B023
        now = run.agent.time_step_spec._make([rows.step_type, *rows[-2:], rows.observation])
        assert abs(components.normalizer.apply(now).observation["observation"]["sign"]) < 2
        if step == 2:
            recorded = np.concatenate(tf.nest.flatten(rows.policy_info.policy_state), 1)
            np.testing.assert_allclose(
                recorded, np.concatenate(tf.nest.flatten(state), 1), atol=1e-5
            )
            assert recorded.any()
        state = run.agent.policy.action(now, state).state


@pytest.mark.parametrize("settings", [{}, {"rnn_sizes": (8,), "entry_length": 5, "xla": False}])
def test_lambda_dqn_learns_from_them_before_it_acts_and_beside_its_own_cache(copied, settings):
    sizes = {"cache_size": 400, "block_size": 10, "batch_size": 16, "refresh_period": 100}
    shown = {"demonstrations": copied, "pretrain_updates": 110, "learning_rate": 0.02}
    run = Run("lambda_dqn", Copy, **SMALL, **sizes, **shown, **settings, warmup_steps=0).learn(0)
    assert (run.agent.train_step_counter, run.evaluations[0].return_mean) == (110, 9)
    assert run.learn(300).evaluations[-1].return_mean == 9
    assert run.agent.train_step_counter == 110 + 3 * 400 // (16 * run.settings.entry_length)
    assert run._live.components.demonstrations._drawn.count == 4


def test_masks_in_a_datasets_infos_serve_a_run(tmp_path, monkeypatch):
    name = max(name for name in gymnasium.registry if name.startswith("Taxi-"))
    env = gymnasium.make(name)
    seen, info = env.reset(seed=0)
    action = info["action_mask"].argmax()
    after, reward, *_, later = env.step(action)
    masks = np.stack([info["action_mask"], later["action_mask"]])
    ends = {"terminations": [False], "truncations": [True], "infos": {"action_mask": masks}}
    steps = EpisodeBuffer(observations=[seen, after], actions=[action], rewards=[reward], **ends)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    minari.create_dataset_from_buffers("taxi-v0", [steps], env=env)
    run = Run("dqn", f"gymnasium/{name}", demonstrations=tmp_path / "taxi-v0", eval_episodes=1)
    (stored,) = run._live.components.demonstrations.buffer.episodes()
    np.testing.assert_array_equal(stored.observation["action_mask"], masks)


def test_the_stock_recurrent_agent_mixes_whole_episodes(copied):
    settings = {"demonstrations": copied, "demonstration_share": 0.9, "updates_per_step": 1.0}
    run = Run(
        "dqn_rnn",
        Copy,
        **SMALL,
        **settings,
        warmup_steps=3,
        learning_rate=0.02,
        normalize_observations=True,
    )
    assert run.learn(60).evaluations[0].return_mean > 8.5


@pytest.mark.parametrize("agent", ["td3", "sac"])
def test_actors_with_float_actions_clone_them(agent, tmp_path):
    seen = np.linspace(-1, 1, 41, dtype=np.float32)[:, None, None]
    datasets.write(tmp_path, [datasets.episode(x, 10 + 2 * x, [9], terminated=True) for x in seen])
    settings = {"demonstrations": tmp_path, "pretrain_updates": 200, "learning_rate": 0.01}
    run = Run(
        agent,
        "tests.toy_envs:Aim",
        **SMALL | {"reward_scale": 1},
        **settings,
        batch_size=16,
        cloning=10,
    )
    assert run.learn(0).evaluations[0].return_mean > -0.25


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sign": np.ones((10, 4))}, r"`observation.sign` has the shape \(4,\), .* has \(1,\)"),
        ({"more": np.ones(10)}, "fields are .*observation.more.*the task has"),
        ({"sign": np.full((10, 1), np.nan)}, "`observation.sign` holds NaN"),
        ({"action": np.full(9, 2)}, "`action` runs from 2 to 2, but the task's from -1 to 1"),
        ({"action": np.full(9, 0.5)}, "`action`"),
        ({"action": np.zeros(9, int)}, "step 0 takes an action that its mask forbids"),
    ],
)
def test_a_dataset_that_does_not_fit_is_refused_before_training(changes, message, tmp_path):
    datasets.write(tmp_path / "mine", copies(1, **changes))
    with pytest.raises(ValueError, match=f"mine does not fit this task. In episode 0, .*{message}"):
        Run("dqn", Copy, tmp_path / "run", **SMALL, demonstrations=tmp_path / "mine")
    assert not (tmp_path / "run").exists()


def test_a_dataset_that_does_not_fit_the_default_task_names_both_ways_out(copied):
    with pytest.raises(ValueError, match=r"the default.*--env.*--logs"):
        Run("dqn", None, demonstrations=copied, **SMALL)


def test_cloning_never_raises_the_value_that_returns_bootstrap_from():
    values = tf.Variable([[3.0, 1.0, 2.0]] * 2)
    with tf.GradientTape() as tape:
        losses = imitation.conservative(values, None, tf.constant([0, 1]), [3], spares_best=True)
    steps = -np.sign(tape.gradient(losses, values))
    assert steps.tolist() == [[0, -1, -1], [0, 1, -1]]


def test_values_stay_possible_under_cloning():
    random, specs = np.random.default_rng(0), (time_step_spec(R.SPEC.observation), R.SPEC.action)
    network = networks.RecurrentQNetwork(R.SPEC.observation, R.SPEC.action, rnn_size=(), heads=2)
    agent = agents.RecurrentDqnAgent(*specs, network, gamma=0.9, cloning=1.0, stored_state=False)
    rows = R.to_trajectory([R.episode(20)] * 10)
    rows = rows._replace(
        observation=0 * rows.observation,
        action=(random.random(rows.action.shape) < 0.2).astype(rows.action.dtype),
        reward=np.ones_like(rows.reward),
        discount=np.ones_like(rows.discount),
    )
    train = tf.function(agent.train)
    for _ in range(600):
        train(rows)
    assert 8 < np.max(agent.q_values(rows)) < 10.5


def test_values_of_bare_episodes_name_the_fields_that_they_lack():
    log = datasets.episode(np.zeros((3, 2), np.float32), [0, 1], [1.0, 1.0], terminated=True)
    with (
        Run("recurrent_dqn", "CartPole-P", verbose=False, **MEMORY) as run,
        pytest.raises(ValueError, match="previous_action"),
    ):
        run.agent.q_values(shapes.pad_and_stack([log]))


def test_pretraining_needs_demonstrations():
    with pytest.raises(ValueError, match="pretrain_updates .* demonstrations"):
        Run("dqn", Copy, **SMALL, pretrain_updates=5).learn(10)


@pytest.mark.parametrize(("share", "counts"), [(0.5, [2] * 4), (0.3, [1, 1, 2, 1]), (0, [0] * 4)])
def test_each_batch_has_its_share_and_only_that_is_cloned(share, counts):
    options = {"thread_safe": False, "jit_compile": False}
    own = replay_buffers.PrioritizedSequenceReplayBuffer(R.SPEC, 1, 20, **options)
    shown, drawn = replay_buffers.SequenceReplayBuffer(R.SPEC, 1, 4, **options), Share(3.0)
    shown.add_episodes([R.to_trajectory(R.episode(3, env=7))])
    mixture = Mixture(own, shown, share, drawn)
    R.fill(mixture, [[4]], 25)
    for count in counts:
        rows, info = mixture.sample(4, 2)
        is_shown = [True] * count + [False] * (4 - count)
        assert (rows.observation[:, 0, 0] == 7).numpy().tolist() == is_shown
        assert (info.keys < 0).numpy().tolist() == is_shown
        assert drawn.cloning_weights(4).numpy().tolist() == [3.0 * flag for flag in is_shown]
        assert np.all(shapes.valid_mask(rows)[:, 0])


def test_the_command_records_the_episodes_that_it_scores(tmp_path):
    flags = ["--episodes=18", "--max_episode_steps=30", f"--record={tmp_path}/mine"]
    said = output_of("evaluate", "pretrained/cartpole-p", *flags)
    assert "Return 30 (95% interval 30 to 30) over 18" in said
    episodes = list(datasets.read(tmp_path / "mine"))
    assert len(episodes) == 18
    for seed, episode in enumerate(episodes):
        env = environments.load("CartPole-P", 1, seed)
        steps = [env.reset(), *(env.step(action[None]) for action in episode.action[:-1])]
        np.testing.assert_array_equal(episode.observation, [step.observation[0] for step in steps])
        assert episode.discount.all() and episode.reward.sum() == 30
