"""Searches a preset's settings with Optuna, on every core. The same command again resumes it.

It needs Optuna 4.3 or later, whose lock on the study expires when a trial is killed.
"""

import concurrent.futures
import subprocess
import sys
from pathlib import Path

from tfa_ext import training

import loky
import optuna
from absl import app, flags
from optuna.storages import journal
from optuna.trial import TrialState

AGENT = flags.DEFINE_string("agent", "recurrent_dqn", "A preset.")
ENV = flags.DEFINE_string("env", "CartPole-P", "An environment.")
STEPS = flags.DEFINE_integer("steps", 40_000, "The most steps of a trial.")
TRIALS = flags.DEFINE_integer("trials", 20, "Trials in all.")
ROOT_DIR = flags.DEFINE_string("root_dir", "runs/search", "Keeps the study.")
ONE_TRIAL = flags.DEFINE_bool("one_trial", False, "Runs one trial in this process.")


class Pruning(training.Callback):
    """Stops a run that has fallen behind the others."""

    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def on_evaluation(self, run: "training.Run", evaluation: "training.Evaluation") -> None:
        self.trial.report(evaluation.mean, run.evaluations[-1].step)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def objective(trial: optuna.Trial) -> float:
    settings = {
        "learning_rate": trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True),
        "gamma": trial.suggest_float("gamma", 0.95, 0.999),
        # Seeds that no result is reported on, and the same episodes for every trial.
        "seed": 100 + trial.number,
        "eval_seed": 100,
        "eval_interval": max(STEPS.value // 4, 1),
    }
    with training.Run(AGENT.value, ENV.value, verbose=False, **settings) as run:
        return run.learn(STEPS.value, Pruning(trial)).evaluations[-1].return_mean


def open_study() -> optuna.Study:
    Path(ROOT_DIR.value).mkdir(parents=True, exist_ok=True)
    path = str(Path(ROOT_DIR.value, "study.log"))
    backend = journal.JournalFileBackend(path, journal.JournalFileOpenLock(path, grace_period=5))
    return optuna.create_study(
        storage=optuna.storages.JournalStorage(backend),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
        study_name=f"{AGENT.value} on {ENV.value}",
        direction="maximize",
        load_if_exists=True,
    )


def run_trial(_: int) -> None:
    """In a process of its own, since TensorFlow never frees what it has compiled."""
    subprocess.run([sys.executable, *sys.argv, "--one_trial"], check=True)


def main(_: list[str]) -> None:
    study = open_study()
    if ONE_TRIAL.value:
        import tensorflow as tf

        # Otherwise the first trial takes all of a GPU's memory.
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
        tf.config.threading.set_intra_op_parallelism_threads(1)
        study.optimize(objective, n_trials=1)
        return
    for killed in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(killed.number, state=TrialState.FAIL)
        study.enqueue_trial(killed.params)
    ended = study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])
    with concurrent.futures.ThreadPoolExecutor(loky.cpu_count()) as pool:
        list(pool.map(run_trial, range(len(ended), TRIALS.value)))
    print(f"best return {study.best_value:.2f} with {study.best_params}")


if __name__ == "__main__":
    app.run(main)
