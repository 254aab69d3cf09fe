"""What a stored run, export, agent or network computes on fixed inputs.

Each `behaviour.json` holds these figures as the release that wrote its folder gave them. So this
uses only public names, and the attributes under which checkpoints store networks.
"""

import numpy as np
import tensorflow as tf
from tf_agents.networks import Network
from tf_agents.trajectories import TimeStep

BATCH, STEPS = 3, 4
NETWORKS = """
    _q_network _target_q_network _actor _critic _critics _target_critics
    _actor_network _critic_network _critic_network_1
"""


def fixed(spec, *outer):
    """Tensors within the bounds of `spec`, which are the same on every version of NumPy."""
    random = np.random.RandomState(0)

    def draw(leaf):
        shape, dtype = (*outer, *leaf.shape), tf.as_dtype(leaf.dtype)
        low = np.maximum(np.asarray(getattr(leaf, "minimum", -2), float), -2)
        high = np.minimum(np.asarray(getattr(leaf, "maximum", 2), float), low + 255)
        if dtype.is_floating:
            return tf.cast(random.uniform(low, np.minimum(high, low + 4), shape), dtype)
        low, high = (0, 1) if dtype == tf.bool else (low, high)
        return tf.cast(np.floor(random.uniform(low, high + 1, shape)), dtype)

    return tf.nest.map_structure(draw, spec)


def numbers(nest):
    """At most 24 from each leaf, spread over it."""
    leaves = [np.asarray(leaf, float).ravel() for leaf in tf.nest.flatten(nest)]
    return [float(x) for leaf in leaves for x in leaf[:: max(-(-leaf.size // 24), 1)]]


def of_network(network, spec=None):
    inputs = fixed(spec or network.input_tensor_spec, BATCH)
    state, found = network.get_initial_state(BATCH), []
    for step_type in (0, 1):
        output, state = network(inputs, step_type=tf.fill([BATCH], step_type), network_state=state)
        for part in tf.nest.flatten(output):
            has_logits = hasattr(part, "logits_parameter")
            found.append(part.logits_parameter() if has_logits else getattr(part, "mode", part))
    return numbers([part() if callable(part) else part for part in found])


def of_policy(policy, spec):
    """The actions and the last state of a policy or an export."""
    observations, state, actions = fixed(spec, STEPS, BATCH), policy.get_initial_state(BATCH), []
    for step in range(STEPS):
        seen = tf.nest.map_structure(lambda leaf, step=step: leaf[step], observations)
        now = TimeStep(tf.fill([BATCH], min(step, 1)), tf.ones(BATCH), tf.ones(BATCH), seen)
        action, state, _ = policy.action(now, state)
        actions.append(action)
    return {"actions": numbers(actions), "state": numbers(state)}


def observation_spec(export):
    spec = export.action.concrete_functions[0].structured_input_signature[0][0].observation
    return tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape[1:], leaf.dtype), spec)


def of_export(folder):
    policy = tf.saved_model.load(str(folder))
    return of_policy(policy, observation_spec(policy))


def of_agent(agent):
    """Each of its networks' outputs, by its name in a checkpoint."""
    members = {name: tf.nest.flatten(getattr(agent, name, None)) for name in NETWORKS.split()}
    return {
        name: list(map(of_network, networks))
        for name, networks in members.items()
        if isinstance(networks[0], Network)
    }


def of_run(run):
    """As `of_agent`, with the policy's actions and what its normalisers make of observations."""
    seen = TimeStep((), (), (), fixed(run.agent.time_step_spec.observation, BATCH))
    for module in run.policy.submodules:
        seen = module.apply(seen) if type(module).__name__ == "Normalizer" else seen
    return {
        **of_policy(run.policy, run.policy.time_step_spec.observation),
        **of_agent(run.agent),
        "normalised": numbers(seen.observation),
    }


def q_values(agent):
    """An agent's action values in units of reward, for two short episodes."""
    rows = fixed(agent.collect_data_spec._replace(policy_info=()), 2, STEPS)
    return numbers(agent.q_values(rows._replace(step_type=tf.constant([[0, 1, 1, 1]] * 2))))


def assert_alike(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        flat = [tf.nest.flatten(part) for part in (found[name], values)]
        np.testing.assert_allclose(*flat, rtol=2e-4, atol=2e-5, err_msg=name)
