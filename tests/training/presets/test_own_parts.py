"""Users' presets and encoders in whole runs."""

import dataclasses

import numpy as np
import pytest

from tests import own_parts
from tests.test_examples import ROOT, python_blocks
from tfa_ext import agents
from tfa_ext.environments.portfolio import PortfolioEnv
from tfa_ext.training import Run, _config, presets

WALK = "tests.toy_envs:Walk"
OBSERVATIONS = [[30, 50], [70, 50]]


def test_a_preset_round_a_stock_on_policy_agent_learns():
    run = Run(own_parts.StockPpo, WALK, verbose=False).learn(3000)
    assert list(run.predict(OBSERVATIONS)[0]) == [0, 1]


@pytest.mark.parametrize("agent", _config.BUILT_IN)
def test_an_encoder_goes_under_every_agent(agent):
    env = "tests.toy_envs:Aim" if agent in ("ddpg", "td3", "sac") else WALK
    sizes = {"num_envs": 1, "eval_episodes": 1, "hidden_sizes": (4,)}
    run = Run(agent, env, encoder="tests.own_parts:Probe", **sizes)
    assert any(variable.shape == [own_parts.Probe.WIDTH] for variable in run.policy.variables())


def test_a_preset_that_would_ignore_its_encoder_or_returns_no_parts_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Bare(own_parts.Plain):
        def build(self, context):
            return super().build(context).agent

    with pytest.raises(ValueError, match="context.encoder"):
        Run(own_parts.Plain, WALK, encoder=own_parts.Probe)
    with pytest.raises(ValueError, match="returned a DqnAgent"):
        Run(Bare, WALK)
    with pytest.raises(NotImplementedError, match="must define build"):
        Run(presets.Replay, WALK)


def test_a_board_is_not_guessed_from_its_shape():
    small = {"num_envs": 1, "eval_episodes": 1, "buffer_size": 100, "hidden_sizes": (4,)}

    def widest(**settings):
        run = Run("dqn", "Janggi-v0", **small, **settings)
        return max(variable.shape[-1] for variable in run.policy.variables() if variable.trainable)

    assert widest(encoder="") == 8100
    assert widest() < 100


@pytest.mark.parametrize(
    ("agent", "name", "size"),
    [
        ("dqn", "batch_size", 10**12),
        ("dqn", "hidden_sizes", (10**6, 10**6)),
        ("dqn", "num_envs", 10**9),
        ("dqn", "buffer_size", 10**13),
        ("dqn_rnn", "buffer_size", 10**13),
        ("dqn_rnn", "input_sizes", (10**10,)),
        ("recurrent_dqn", "rnn_sizes", (10**10,)),
        ("lambda_dqn", "cache_size", 10**12),
        ("ppo", "rollout_length", 10**12),
        ("ppo", "minibatch_size", 10**12),
        ("trpo", "value_memory", 10**12),
    ],
)
def test_a_size_that_no_memory_holds_is_refused_by_its_name(agent, name, size):
    with pytest.raises(ValueError, match=name):
        Run(agent, WALK, **{name: size})


def test_errors_name_the_users_settings():
    with pytest.raises(ValueError, match="entry_length"):
        Run("lambda_dqn", WALK, entry_length=7)
    with pytest.raises(ValueError, match="buffer_size") as refusal:
        Run("dqn_rnn", "Alternation-v0", verbose=False, buffer_size=50).learn(90)
    assert "NaN" not in str(refusal.value)


def test_a_task_is_evaluated_on_its_held_out_period_or_refused(tmp_path):
    # The price rises in the training period, and falls in the test period.
    days = np.datetime64("2000-01-01") + np.arange(330)
    prices = tmp_path / "prices.csv"
    prices.write_text(
        "Date,A\n" + "".join(f"{d},{400 - abs(i - 250)}\n" for i, d in enumerate(days))
    )
    options = {"prices": prices, "episode_length": 0}
    small = {"num_envs": 1, "eval_episodes": 1}
    for env in ("Portfolio-v0", PortfolioEnv):
        assert Run("trpo", env, env_options=options, **small).evaluate(1).mean < 0
    with pytest.raises(ValueError, match="evaluated on the data that it trains on"):
        Run("trpo", lambda: PortfolioEnv(**options), **small).learn(1)


def test_the_docs_cautious_loss_runs_under_the_default_preset():
    names = {"agents": agents}
    exec(next(b for b in python_blocks(ROOT / "docs/agents.md") if "Cautious" in b), names)

    @dataclasses.dataclass(frozen=True)
    class Preset(presets.RecurrentDqn):
        def make_agent(self, kind, **arguments):
            return names["Cautious"](**arguments)

    with Run(Preset, WALK, warmup_steps=100, xla=False, eval_episodes=1, verbose=False) as run:
        assert list(run.learn(2000).predict(OBSERVATIONS)[0]) == [0, 1]
