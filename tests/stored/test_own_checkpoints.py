"""Users' own checkpoints of earlier releases' agents and networks, as built with no arguments."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

from tests.stored import probes
from tfa_ext import agents, networks

FOLDER = Path(__file__).parent / "own_checkpoints"
EXPECTED = json.loads((FOLDER / "behaviour.json").read_text())
BANDED_FOLDER = FOLDER.with_name("own_checkpoints_bands")
BANDED = json.loads((BANDED_FOLDER / "behaviour.json").read_text())
SEEN = {"card": BoundedTensorSpec((), tf.int64, 0, 4), "level": tf.TensorSpec([2])}
ACTION = BoundedTensorSpec((), tf.int64, 0, 2)
UNCHANGED = ("ReinforceAgent", "A2cAgent", "PpoAgent", "NpgAgent", "TrpoAgent")


def with_no_arguments(name):
    if name.endswith("Agent"):
        return getattr(agents, name)(time_step_spec(SEEN), ACTION)
    network = getattr(networks, name)(SEEN, ACTION)
    network.create_variables()
    return network


@functools.cache
def changelog_recipes():
    text = (FOLDER.parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
    recipes = {}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S):
        exec(block, recipes)
    return recipes


def as_the_changelog_says(name):
    if name in UNCHANGED:
        return with_no_arguments(name)
    if name.endswith("Network"):
        return changelog_recipes()["old_network"](getattr(networks, name), SEEN, ACTION)
    return changelog_recipes()["old_agent"](getattr(agents, name), time_step_spec(SEEN), ACTION)


def behaviour(thing):
    if isinstance(thing, tf.keras.layers.Layer):
        return {"outputs": probes.of_network(thing)}
    return {**probes.of_agent(thing), **probes.of_policy(thing.policy, SEEN)}


@pytest.mark.quick
@pytest.mark.parametrize("name", EXPECTED)
def test_it_opens_with_the_changelogs_arguments(name):
    thing = as_the_changelog_says(name)
    status = tf.train.Checkpoint(saved=thing).read(str(FOLDER / name))
    probes.assert_alike(behaviour(thing), EXPECTED[name])
    status.expect_partial().assert_existing_objects_matched()


@pytest.mark.default_cell
@pytest.mark.parametrize("name", BANDED)
def test_one_of_0_2_opens_with_the_changelogs_arguments_and_only_so(name):
    thing = with_no_arguments(name)
    if name.startswith("Recurrent"):
        assert_refused(thing, name, BANDED_FOLDER)
        recipe, seen = "network_of_0_2", SEEN
        if name.endswith("Agent"):
            recipe, seen = "agent_of_0_2", time_step_spec(SEEN)
        thing = changelog_recipes()[recipe](type(thing), seen, ACTION)
    status = tf.train.Checkpoint(saved=thing).read(str(BANDED_FOLDER / name))
    probes.assert_alike(behaviour(thing), BANDED[name])
    status.expect_partial().assert_existing_objects_matched()


def assert_refused(thing, name, folder=FOLDER):
    before = [variable.numpy() for variable in thing.variables]
    with pytest.raises(ValueError, match="Nothing was restored.*CHANGELOG"):
        tf.train.Checkpoint(saved=thing).read(str(folder / name))
    np.testing.assert_equal([variable.numpy() for variable in thing.variables], before)


@pytest.mark.quick
@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in UNCHANGED])
def test_without_them_it_is_refused_and_nothing_changes(name):
    assert_refused(with_no_arguments(name), name)


def test_a_variable_that_it_lacks_is_refused_too():
    network = changelog_recipes()["old_network"](
        networks.RecurrentQNetwork, SEEN, ACTION, dueling=True
    )
    agent = agents.RecurrentDqnAgent(time_step_spec(SEEN), ACTION, network)
    assert_refused(agent, "RecurrentDqnAgent")


@pytest.mark.parametrize("name", ["RecurrentQNetwork", "RecurrentDqnAgent"])
def test_todays_checkpoints_restore_in_full(name, tmp_path):
    saved, restored = with_no_arguments(name), with_no_arguments(name)
    for variable in saved.trainable_variables:
        variable.assign_add(0.1 * tf.random.normal(variable.shape))
    path = tf.train.Checkpoint(saved=saved).write(str(tmp_path / "own"))
    tf.train.Checkpoint(saved=restored).read(path).assert_consumed()
    probes.assert_alike(behaviour(restored), behaviour(saved))
