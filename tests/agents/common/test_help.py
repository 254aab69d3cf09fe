"""What `help()`, `inspect.signature` and gin see of the agents."""

import inspect
import re

import gin
import pytest
import tf_agents
from tf_agents.trajectories import time_step_spec

from tests import rows as R
from tfa_ext import agents


@pytest.mark.parametrize("name", agents.__all__)
def test_help_gives_every_argument(name):
    kind = getattr(agents, name)
    described = re.findall(r"^  \**([a-z_0-9]+): ", inspect.getdoc(kind), re.MULTILINE)
    assert sorted(described) == sorted(inspect.signature(kind).parameters)


@pytest.mark.parametrize("name", ["RecurrentDqn", "RecurrentSac", "LambdaDqn", "Pqn", "Trpo"])
def test_settings_show_in_the_signature_and_mistakes_are_named(name):
    kind = getattr(agents, f"{name}Agent")
    specs = time_step_spec(R.SPEC.observation), R.SPEC.action
    assert 0.9 < inspect.signature(kind).parameters["gamma"].default < 1
    with pytest.raises(TypeError, match="no argument gama"):
        kind(*specs, gama=0.9)
    with pytest.raises(ValueError, match="gamma must be between 0 and 1"):
        kind(*specs, gamma=2)


def test_an_agents_own_defaults_show_hold_and_yield_to_gin():
    def built():
        return agents.PpoAgent(time_step_spec(R.SPEC.observation), R.SPEC.action, hidden_sizes=())

    assert inspect.signature(agents.PpoAgent).parameters["value_loss_weight"].default == 0.25
    assert built()._config.value_loss_weight == 0.25
    gin.bind_parameter("tfa_ext.agents.PpoAgent.value_loss_weight", 2.0)
    try:
        assert built()._config.value_loss_weight == 2.0
    finally:
        gin.clear_config()


def test_stocks_short_gin_names_stay_unambiguous():
    shared = set(agents.__all__) & set(dir(tf_agents.agents))
    assert shared
    for name in shared:
        assert gin.get_configurable(name).__module__.startswith("tf_agents.")
