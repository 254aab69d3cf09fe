"""How a run's settings are declared, checked and chosen. None of this builds an agent."""

import dataclasses
import functools
import json

import pytest

from tests.own_parts import Plain, Probe
from tests.toy_envs import Walk
from tfa_ext import environments
from tfa_ext._system import _imports
from tfa_ext._system._setting import settings_of
from tfa_ext.environments.janggi import JanggiEnv
from tfa_ext.training import _config, presets
from tfa_ext.training._storage import files

frozen = dataclasses.dataclass(frozen=True)


def settings(agent, env=None, stored=None, **given):
    return _config.choose(agent, env, given, stored, trust=True).settings


def stored_run(folder, agent, env="CartPole-v1", version=3, lacking=(), **given):
    choice = _config.choose(agent, env, given)
    values = {name: value for name, value in choice.as_json().items() if name not in lacking}
    return files.StoredConfig(folder, version, choice.agent, json.loads(json.dumps(values)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"width": 1}, "width must be between 2 and 64"),
        ({"width": True}, "type int"),
        ({"gamma": 2}, "gamma must be between 0 and 1"),
        ({"activation": "gelu"}, "one of relu, tanh"),
        ({"clip": "much"}, "type float"),
        ({"hidden_sizes": (8, 0)}, "hidden_sizes must be at least 1"),
        ({"hidden_sizes": 8}, "type tuple"),
        ({"widht": 3}, "Did you mean width"),
    ],
)
def test_a_users_preset_checks_its_own_and_its_inherited_settings(given, message):
    with pytest.raises(ValueError, match=message):
        settings(Plain, **given)


def test_values_take_the_fields_type():
    chosen = settings("tests.own_parts:Plain", width=1e1, clip=2, hidden_sizes=[4.0])
    assert [repr(v) for v in (chosen.width, chosen.clip, chosen.hidden_sizes)] == [
        "10",
        "2.0",
        "(4,)",
    ]
    assert settings(Plain(width=5), clip=1) == Plain(width=5, clip=1)
    assert _config.choose(presets.Ppo, None, {}).agent == "ppo"


def test_defaults_that_python_would_ignore_are_refused():
    class Undecorated(presets.Dqn):
        gamma: float = 0.5

    @frozen
    class Untyped(presets.Dqn):
        gamma = 0.5

    @frozen
    class Unstorable(presets.Dqn):
        things: set = frozenset()

    for kind, message in (
        (Undecorated, "needs @dataclasses"),
        (Untyped, "gamma needs its type"),
        (Unstorable, "things must be stored as JSON"),
        (dict, "is not a preset"),
    ):
        with pytest.raises(ValueError, match=message):
            settings(kind)


def test_a_tasks_settings_hold_by_name_as_a_class_and_for_subclasses():
    @frozen
    class Patient(presets.LambdaDqn):
        gamma: float = 0.95

    by_name, by_class = settings("lambda_dqn", "Janggi-v0"), settings("lambda_dqn", JanggiEnv)
    assert dataclasses.replace(by_class, env="Janggi-v0") == by_name
    assert (by_name.gamma, by_name.lambda_) == (0.8, "median")
    assert by_name.encoder.endswith(":BoardEncoder")
    assert (settings(Patient, JanggiEnv).gamma, settings(Patient, JanggiEnv).lambda_) == (
        0.95,
        "median",
    )
    assert settings("lambda_dqn", JanggiEnv, gamma=0.5).gamma == 0.5


def test_a_task_may_name_a_users_preset():
    class Wide(Walk):
        task = environments.Task(settings={"tests.own_parts:Plain": {"width": 64}})

    assert settings(Plain, Wide).width == 64


def test_a_stored_run_fills_in_what_the_command_leaves_out(tmp_path):
    stored = stored_run(tmp_path, Plain, width=7, seed=3, env_options={"a": 1})
    choice = _config.choose(None, None, {"eval_episodes": 2}, stored, trust=True)
    assert choice.settings == Plain(
        env="CartPole-v1", width=7, seed=3, env_options={"a": 1}, eval_episodes=2
    )
    assert choice.changes_from(stored) == {"eval_episodes": [10, 2]}
    for given, message in (({"width": 8}, "width is 7"), ({"env_options": {"b": 1}}, "env_opt")):
        with pytest.raises(ValueError, match=message):
            _config.choose(None, None, given, stored, trust=True).changes_from(stored)
    with pytest.raises(ValueError, match="agent is 'tests.own_parts:Plain' there, not 'dqn'"):
        settings("dqn", stored=stored)


def test_a_setting_that_a_folder_lacks_gives_the_old_behaviour(tmp_path):
    stored = stored_run(tmp_path, "lambda_dqn", version=1, lacking=("layer_norm", "init_from"))
    choice = _config.choose("lambda_dqn", None, {}, stored)
    assert (choice.settings.layer_norm, choice.changes_from(stored)) == (False, {})


def test_runs_share_no_default_that_can_be_changed():
    settings("dqn").eval_env_options["length"] = 9
    assert settings("dqn").eval_env_options == {}


@pytest.mark.parametrize("env", ["CartPole-v1", "Janggi-v0", "Pong-v5", "FetchReach-v4"])
@pytest.mark.parametrize("agent", _config.BUILT_IN)
def test_naming_a_default_changes_nothing(agent, env):
    plain = settings(agent, env)
    for name in settings_of(type(plain)).keys() - {"env"}:
        assert settings(agent, env, **{name: getattr(plain, name)}) == plain, name


@pytest.mark.parametrize(
    ("agent", "given", "message"),
    [
        ("ddpg", {"her_goals": 2}, "her_goals has no effect.*her"),
        ("recurrent_dqn", {"rnn_sizes": (), "cell": "gru"}, "cell has no effect"),
        ("recurrent_dqn", {"sequence_length": 0, "burn_in": 3}, "burn_in has no effect"),
        ("recurrent_sac", {"n_step": 3, "lambda_": 0.5}, "Give one of them"),
        ("dqn", {"action_mask": "q-only"}, "action_mask must be one of"),
        ("dqn", {"most_joint_actions": 0}, "most_joint_actions must be"),
        ("dqn", {"buffer_size": 10**400}, "buffer_size must be a finite number"),
    ],
)
def test_a_setting_that_could_do_nothing_is_refused(agent, given, message):
    with pytest.raises(ValueError, match=message):
        settings(agent, **given)


def test_a_partial_is_stored_with_its_arguments(tmp_path):
    env = functools.partial(Walk, None, reward=2.0)
    stored = stored_run(tmp_path, "dqn", env, encoder=Probe)
    again = _config.choose(None, None, {}, stored, trust=True)
    assert (again.env.func, again.env.args, again.env.keywords) == (Walk, (None,), {"reward": 2.0})
    assert again.settings.encoder == "tests.own_parts:Probe"
    with pytest.raises(ValueError, match="reward=2.0.* there, not .*reward=3.0"):
        _config.choose(
            "dqn", functools.partial(env, reward=3.0), {}, stored, trust=True
        ).changes_from(stored)
    older = stored_run(tmp_path, "dqn", Walk, version=1)
    assert (choice := _config.choose("dqn", env, {}, older)).changes_from(choice.stored) == {}


class Maker:
    def __call__(self):
        return Walk()


@pytest.mark.parametrize(
    "env", [lambda: Walk(), functools.partial(Walk, object()), Maker(), Maker().__call__]
)
def test_what_text_cannot_hold_must_be_given_again(env, tmp_path):
    stored = stored_run(tmp_path, "dqn", env)
    with pytest.raises(ValueError, match=r"Run.load\(folder, env="):
        settings(None, stored=stored)
    assert _config.choose(None, env, {}, stored).changes_from(stored) == {}


def test_stored_arguments_are_never_run_as_code():
    with pytest.raises(ValueError, match="plain values"):
        _imports.rebuild("tests.toy_envs:Walk(print('ran'))", "env")
