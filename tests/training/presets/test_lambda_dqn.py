import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from tfa_ext import environments
from tfa_ext.training import Run

ROOT = Path(__file__).parents[3]


def test_a_recurrent_network_learns_from_the_cache():
    run = Run(
        "lambda_dqn",
        "Alternation-v0",
        verbose=False,
        max_episode_steps=12,
        rnn_sizes=(16,),
        entry_length=5,
        cache_size=2000,
        batch_size=8,
        gamma=0.5,
        learning_rate=0.01,
        epsilon_steps=1500,
        warmup_steps=300,
    )
    assert run.learn(3000).evaluate(1).mean >= 100


@pytest.fixture(scope="module")
def janggi(tmp_path_factory):
    return Run(
        "lambda_dqn",
        "Janggi-v0",
        tmp_path_factory.mktemp("janggi"),
        verbose=False,
        env_options={"max_plies": 40},
        hidden_sizes=(8,),
        buffer_size=4000,
        cache_size=1280,
        block_size=20,
        refresh_period=16,
        warmup_steps=0,
        eval_episodes=2,
    ).learn(700)


def test_the_janggi_preset_trains_logs_and_resumes(janggi):
    assert (janggi.settings.lambda_, janggi.settings.priorities) == ("median", "median")
    assert janggi.settings.env_options == {"max_plies": 40, "material_reward": 0.1}
    assert janggi.agent.train_step_counter == 2 * 1280 // 64
    tags = {
        value.tag.removeprefix("train/")
        for path in (janggi.root_dir / "tensorboard").iterdir()
        for event in tf.compat.v1.train.summary_iterator(str(path))
        for value in event.summary.value
    }
    assert {"win_rate", "episode_length", "loss", "epsilon"} <= tags
    assert Run.load(janggi.root_dir, verbose=False).evaluate(2) == janggi.evaluate(2)


@pytest.mark.parametrize("shipped", [False, True])
def test_a_person_plays_the_saved_policy(janggi, shipped):
    opponent = [] if shipped else [f"--opponent={janggi.root_dir}"]
    result = subprocess.run(
        [sys.executable, ROOT / "examples/play_janggi.py", *opponent],
        input="hello\na1a9\nmoves\na1a2\nquit\n",
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    for text in ("is not a move", "a1a9 is not legal", " a1a3 ", "The opponent played"):
        assert text in result.stdout


@pytest.mark.parametrize("agent", ["dqn", "recurrent_dqn"])
def test_other_agents_obey_the_mask_against_the_saved_policy(janggi, agent):
    options = {"opponent": str(janggi.root_dir), "max_plies": 6}
    small = {"num_envs": 1, "eval_episodes": 1, "buffer_size": 100, "hidden_sizes": (4,)}
    run = Run(agent, "Janggi-v0", verbose=False, env_options=options, **small)
    assert abs(run.evaluate(2).returns[0]) == 1


def test_minatar_has_boolean_observations():
    pytest.importorskip("minatar")
    env = environments.load("MinAtar/Breakout-v1", 2, seed=0)
    assert env.reset().observation.dtype == env.observation_spec().dtype == bool
