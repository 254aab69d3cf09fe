"""Memory with one flag, and episodes longer than a usual sequence."""

import pytest

from tfa_ext.training import Run, _config


@pytest.mark.parametrize("agent", ["ppo", "pqn", "lambda_dqn"])
def test_the_flag_changes_defaults_and_never_a_given_value(agent):
    plain = _config.choose(agent, "CartPole-P", {}).settings
    assert _config.choose(agent, "CartPole-P", {"memory": False}).settings == plain
    remembers = _config.choose(agent, "CartPole-P", {"memory": True, "num_envs": plain.num_envs})
    assert (plain.rnn_sizes, remembers.settings.rnn_sizes) == ((), (192,))
    assert remembers.settings.num_envs == plain.num_envs


@pytest.mark.parametrize(
    ("agent", "steps"), [("ppo", 60_000), ("pqn", 30_000), ("lambda_dqn", 16_000)]
)
def test_the_flag_alone_learns_a_task_that_needs_memory(agent, steps):
    settings = {"memory": True, "eval_interval": steps, "verbose": False}
    with Run(agent, "tf/Alternation-v0", **settings) as run:
        assert run.learn(steps).evaluations[-1].return_mean > 900


def test_a_run_lengthens_its_sequences_and_learns_a_cue_beyond_the_usual_one():
    small = {"cell": "min_gru", "rnn_sizes": (8,), "hidden_sizes": (8,), "input_sizes": (8,)}
    pace = {
        "updates_per_step": 0.01,
        "learning_rate": 0.01,
        # At this rate the memory changes too fast for the heads to reuse its output.
        "head_updates": 0,
        # It is in proportion to that rate, and would erase so faint a cue.
        "weight_decay": 0,
        "eval_interval": 10**6,
        "previous_action_reward": False,
    }
    with Run("recurrent_dqn", "tf/MemoryChain-600", verbose=False, **small, **pace) as run:
        assert run.buffer.sample_shape == (1, 512)
        assert run.learn(200_000).evaluate(16).mean == 1
        assert run.buffer.sample_shape == (1, 1024)
