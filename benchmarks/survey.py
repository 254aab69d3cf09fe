"""Starts and updates an agent on many tasks, and prints Markdown: python -m benchmarks.survey

Names on the command line replace the suites. A task counts as refused where `tfa-train` would end
with a message of its own, and as failed where it would show a traceback.
"""

import collections
import importlib.util
import sys
import traceback
import warnings

from tfa_ext.cli import _common

STEPS = 64
SMALL = {"num_envs": 2, "eval_episodes": 1, "eval_max_steps": 8, "hidden_sizes": (8,), "xla": False}
REPLAY = {**SMALL, "buffer_size": 256, "warmup_steps": 32, "batch_size": 2, "updates_per_step": 0.1}
MEMORY = {**REPLAY, "rnn_sizes": (12,), "input_sizes": (8,), "sequence_length": 7, "packed": True}
SETTINGS = {
    "dqn": {**REPLAY, "updates_at_once": 1},
    "recurrent_dqn": MEMORY,
    "recurrent_sac": MEMORY,
    "ppo": {**SMALL, "rollout_length": 16, "num_epochs": 1},
}


def suites() -> dict[str, list[str]]:
    from tfa_ext.environments import _libraries

    import gymnasium

    def registered(wanted: str) -> list[str]:
        specs = gymnasium.registry.items()
        return [f"gymnasium/{name}" for name, spec in specs if wanted in str(spec.entry_point)]

    found = {"classic control": registered("classic_control"), "toy text": registered("toy_text")}
    for suite, module, prefix in [
        ("POPGym", "popgym", "popgym-"),
        ("MinAtar", "minatar", "MinAtar/"),
    ]:
        if importlib.util.find_spec(module):
            _libraries._register_suite(prefix)
            found[suite] = [name for name in gymnasium.registry if name.startswith(prefix)]
    if importlib.util.find_spec("envpool"):
        firsts: dict[str, str] = {}
        for name, spec in _libraries._import_library("envpool").registration.registry.specs.items():
            firsts.setdefault(spec[0], f"envpool/{name}")
        found["EnvPool, the first of each family"] = list(firsts.values())
    return found


def train(name: str) -> str:
    """Returns the agent that fitted."""
    from tfa_ext import environments
    from tfa_ext.training import Run

    import tensorflow as tf

    with environments.load(name) as env:
        has_floats = any(spec.dtype.kind == "f" for spec in tf.nest.flatten(env.action_spec()))
    choices = ("recurrent_dqn", "recurrent_sac") if name.startswith("popgym") else ("dqn", "ppo")
    agent = choices[has_floats]
    with Run(agent, name, verbose=False, **SETTINGS[agent]) as run:
        if not run.learn(STEPS).agent.train_step_counter.numpy():
            raise AssertionError("The agent made no update.")
    return agent


def outcome(name: str) -> str:
    with warnings.catch_warnings(record=True) as said:
        try:
            result, detail = "trains", train(name)
        except Exception as error:
            is_refusal = isinstance(error, _common._USER_ERRORS) and _common._raised_by_us(error)
            result = "refused" if is_refusal else "failed"
            detail = str(error).splitlines()[0] if is_refusal else traceback.format_exc()
    ours = [str(w.message) for w in said if "tfa_ext" in w.filename]
    notes = "".join(f" Warning: {text}" for text in ours if "eval_max_steps" not in text)
    print(f"{name}: {result}: {detail}{notes}", file=sys.stderr, flush=True)
    return result


if __name__ == "__main__":
    _common.import_tensorflow(1, env_may_call_it=False)
    chosen = {"chosen": sys.argv[1:]} if sys.argv[1:] else suites()
    counts = {suite: collections.Counter(map(outcome, names)) for suite, names in chosen.items()}
    print("| suite | tasks | trains | refused | failed |\n|---|--:|--:|--:|--:|")
    for suite, count in counts.items():
        cells = [count.total(), count["trains"], count["refused"], count["failed"]]
        print(f"| {suite} | {' | '.join(map(str, cells))} |")
    sys.exit(any(count["failed"] for count in counts.values()))
