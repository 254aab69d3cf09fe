"""What makes DQN(λ) unreliable, one change at a time: python -m benchmarks.lambda_ablation"""

import dataclasses
import json
import sys
from typing import Any

from benchmarks._measure import in_process, print_table

import numpy as np

TASK, STEPS, SEEDS = "envpool/Acrobot-v1", 80_000, (100, 101, 102)
BASE = {
    "lambda_": "0.8",
    "estimator": "peng",
    "layer_norm": False,
    "learning_rate": 1e-3,
    "epsilon": 0.05,
    "buffer_size": 200_000,
    "cache_size": 6400,
    "refresh_period": 400,
    "gradient_clipping": 10.0,
}
CHANGES: dict[str, dict[str, Any]] = {
    "none": {},
    "younger data: 5,000 rows": {"buffer_size": 5000},
    "a refresh every 100 steps": {"refresh_period": 100, "cache_size": 1600},
    "λ 0.3": {"lambda_": "0.3"},
    "Watkins' estimator": {"estimator": "watkins"},
    "a target network": {"bootstrap": "target"},
    "double Q": {"bootstrap": "double"},
    "layer norm": {"layer_norm": True},
}


def preset(bootstrap: str) -> Any:
    """With `bootstrap`, returns use the network of the refresh before, as a target network."""
    from tfa_ext import agents
    from tfa_ext.training import presets

    import tensorflow as tf

    class Agent(agents.LambdaDqnAgent):
        def _returns(self, rows: Any, values: Any, valid: Any) -> Any:
            older = self._unroll(self._target_q_network, rows, ())[0]
            if bootstrap == "double":
                chosen = tf.gather(older, tf.argmax(values, -1), batch_dims=2)
                older = chosen[..., None] + tf.zeros_like(values)
            return super()._returns(rows, older, valid)

        def train_on_cache(self, cache: Any) -> Any:
            before = [variable.read_value() for variable in self._q_network.variables]
            loss = super().train_on_cache(cache)
            for target, value in zip(self._target_q_network.variables, before):
                target.assign(value)
            return loss

    @dataclasses.dataclass(frozen=True)
    class Preset(presets.LambdaDqn):
        def make_agent(self, kind: type, **arguments: Any) -> Any:
            return (Agent if bootstrap else kind)(**arguments)

    return Preset


def measure(change: str) -> dict[str, float]:
    from tfa_ext import training

    settings = {**BASE, **CHANGES[change], "eval_interval": STEPS // 8}
    kind, curves, values = preset(settings.pop("bootstrap", "")), [], []

    class Values(training.Callback):
        def on_progress(self, run: training.Run, metrics: dict[str, float]) -> None:
            self.latest = metrics.get("q_mean")

    for seed in SEEDS:
        with training.Run(kind, TASK, verbose=False, seed=seed, **settings) as run:
            run.learn(STEPS, watcher := Values())
            curves.append([-row.return_mean for row in run.evaluations])
            values.append(watcher.latest)
    return {
        "steps to the goal, over the run": float(np.mean(curves)),
        "at the end, worst seed": float(np.max(np.array(curves)[:, -1])),
        "mean Q at the end": float(np.mean(values)),
    }


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1])))
    else:
        print_table("change", {c: in_process("lambda_ablation", c, threads=1) for c in CHANGES})
