"""Adds and samples of one TensorFlow buffer. Prints one JSON line of microseconds."""

import gc
import itertools
import json
import sys
from typing import Any

import tfa_ext
from benchmarks import _workload as work
from benchmarks._measure import microseconds

import psutil
import tensorflow as tf
from tf_agents.replay_buffers import episodic_replay_buffer, tf_uniform_replay_buffer
from tf_agents.trajectories import Trajectory

ours = tfa_ext.replay_buffers
ROWS = [Trajectory(policy_info=(), **row) for row in work.cycle()]
STAGGERED_ROWS = [Trajectory(policy_info=(), **row) for row in work.cycle(staggered=True)]
SPEC = tf.nest.map_structure(lambda field: tf.TensorSpec(field.shape[1:], field.dtype), ROWS[0])
ROW_BYTES = sum(field[0].nbytes for field in tf.nest.flatten(ROWS[0]))


def build(name: str, rows: int, **options: Any) -> tuple[Any, Any]:
    """A buffer that holds `rows` rows, and its observer."""
    length, episodes = rows // work.ENVS, rows // work.EPISODE_ROWS
    if name == "stock_uniform":
        buffer = tf_uniform_replay_buffer.TFUniformReplayBuffer(SPEC, work.ENVS, length)
    elif name == "stock_episodic":
        buffer = episodic_replay_buffer.EpisodicReplayBuffer(SPEC, episodes)
        stateful = episodic_replay_buffer.StatefulEpisodicReplayBuffer(buffer, work.ENVS)
        return buffer, stateful.add_batch
    elif name in ("episodic", "stateful"):
        buffer = ours.EpisodicReplayBuffer(SPEC, episodes, **options)
        if name == "stateful":
            return buffer, ours.StatefulEpisodicReplayBuffer(buffer, work.ENVS).add_batch
    else:
        kind = {
            "uniform": ours.TFUniformReplayBuffer,
            "sequence": ours.SequenceReplayBuffer,
            "prioritized": ours.PrioritizedSequenceReplayBuffer,
        }[name]
        buffer = kind(SPEC, work.ENVS, length, **options)
    return buffer, buffer.add_batch


def adds_in_graph(add: Any, rows: list[Trajectory], xla: bool = False) -> Any:
    """A function that adds `STEPS_IN_GRAPH` batches."""
    step_types = tf.constant([row.step_type.tolist() for row in rows])
    row = tf.nest.map_structure(tf.constant, rows[1])

    def body(step: tf.Tensor) -> list[tf.Tensor]:
        add(row._replace(step_type=tf.gather(step_types, step % len(rows))))
        return [step + 1]

    return tf.function(
        lambda: tf.while_loop(lambda step: step < work.STEPS_IN_GRAPH, body, [0]),
        jit_compile=xla,
        autograph=False,
    )


def fill(add: Any, rows: int) -> None:
    run = adds_in_graph(add, ROWS)
    for _ in range(rows // (work.ENVS * work.STEPS_IN_GRAPH) + 1):
        run()


def add_from_python(name: str, rows: int, batches: list[Trajectory]) -> float:
    buffer, add = build(name, rows)
    if not name.startswith("stock"):
        fill(add, rows)
    source = itertools.cycle(batches)
    return microseconds(lambda: add(next(source)), finish=buffer.num_frames)


def add_in_graph(
    name: str, rows: int, batches: Any = ROWS, xla: bool = False, **options: Any
) -> float:
    _, add = build(name, rows, **options)
    return microseconds(adds_in_graph(add, batches, xla), work.STEPS_IN_GRAPH)


def speed(name: str, rows: int) -> dict[str, float]:
    is_ours, episodic = not name.startswith("stock"), name.endswith(("episodic", "stateful"))
    figures = {"add, Python": add_from_python(name, rows, ROWS)}
    figures["add, graph"] = add_in_graph(name, rows)
    if is_ours:
        figures["add, graph, no lock"] = add_in_graph(name, rows, thread_safe=False)
    if is_ours and name != "stateful":
        bound = {"max_frames": rows} if episodic else {}
        figures["add, XLA"] = add_in_graph(name, rows, xla=True, thread_safe=False, **bound)
    if is_ours and episodic:
        figures["staggered add, Python"] = add_from_python(name, rows, STAGGERED_ROWS)
    if episodic:
        figures["staggered add, graph"] = add_in_graph(name, rows, STAGGERED_ROWS)

    buffer, add = build(name, rows)
    fill(add, rows)
    figures["windows, iterator"] = from_iterator(buffer.as_dataset(work.BATCH, work.WINDOW))
    if is_ours:
        figures["windows, one call"] = microseconds(lambda: buffer.sample(work.BATCH, work.WINDOW))
    elif not episodic:
        figures["windows, one call"] = microseconds(
            tf.function(lambda: buffer.get_next(work.BATCH, work.WINDOW))
        )
    if episodic:
        whole = (
            buffer.as_dataset(work.BATCH)
            if is_ours
            else buffer.as_dataset().padded_batch(work.BATCH)
        )
        figures["episodes, iterator"] = from_iterator(whole)
    return figures


def from_iterator(dataset: tf.data.Dataset) -> float:
    """With a prefetch, as pipelines have it. tf.data adds one to stock datasets anyway."""
    iterator = iter(dataset.prefetch(2))
    return microseconds(lambda: next(iterator))


def scaling(name: str, rows: int) -> dict[str, float]:
    """The time with ten times the rows, over the time with `rows`."""

    def measure(size: int) -> dict[str, float]:
        buffer, add = build(name, size)
        fill(add, size)
        source = itertools.cycle(ROWS)
        return {
            "windows, one call": microseconds(lambda: buffer.sample(work.BATCH, work.WINDOW)),
            "add, graph": microseconds(adds_in_graph(add, ROWS), work.STEPS_IN_GRAPH),
            "add, Python": microseconds(lambda: add(next(source)), finish=buffer.num_frames),
        }

    small, large = measure(rows), measure(10 * rows)
    return {column: large[column] / small[column] for column in small}


def empty_loop() -> dict[str, float]:
    """What the in-graph figures include besides the add."""
    sink = tf.Variable(ROWS[0].step_type)
    loop = adds_in_graph(lambda row: sink.assign(row.step_type, read_value=False), ROWS)
    return {"add, graph": microseconds(loop, work.STEPS_IN_GRAPH)}


def priorities(rows: int) -> dict[str, float]:
    """A sample and its priority update, against a uniform sample, both inside a graph."""

    def measure(name: str, num_steps: int) -> float:
        buffer, add = build(name, rows)
        fill(add, rows)
        sink = tf.Variable(0.0)

        def body(step: tf.Tensor) -> list[tf.Tensor]:
            experience, info = buffer.sample(work.BATCH, num_steps)
            for field in tf.nest.flatten(experience):
                sink.assign(tf.cast(tf.reshape(field, [-1])[0], tf.float32))
            if name == "prioritized":
                buffer.update_priorities(info.keys, tf.abs(experience.observation[:, 0, 0]))
            return [step + 1]

        loop = tf.function(
            lambda: tf.while_loop(lambda step: step < 100, body, [0]), autograph=False
        )
        return microseconds(loop, 100)

    return {
        f"{name}, {num_steps} rows": measure(name, num_steps)
        for num_steps in (work.WINDOW, 2)
        for name in ("sequence", "prioritized")
    }


def footprint(name: str, rows: int) -> dict[str, float]:
    """The bytes of every variable in the process, against those of the rows."""
    buffer, add = build(name, rows)
    fill(add, 3 * rows)
    buffer.sample(work.BATCH, work.WINDOW)
    variables = [each for each in gc.get_objects() if issubclass(type(each), tf.Variable)]
    held = sum(variable.numpy().nbytes for variable in variables)
    return {"bytes held / bytes of rows": held / (int(buffer.num_frames()) * ROW_BYTES)}


def growth(name: str, rows: int) -> dict[str, float]:
    """The process's memory before and after a million adds and windows."""
    buffer, add = build(name, rows)
    fill(add, 3 * rows)
    source = itertools.cycle(ROWS)
    sink = tf.Variable(0.0)
    samples = adds_in_graph(lambda _: sink.assign(buffer.sample(10, 2)[0].reward[0, 0]), ROWS)

    def resident_after(operations: int) -> float:
        for _ in range(operations // (10 * work.STEPS_IN_GRAPH)):
            for _ in range(10 * work.STEPS_IN_GRAPH):
                add(next(source))
            samples()
        return psutil.Process().memory_info().rss / 2**20

    before = resident_after(20_000)
    return {
        "MiB before": before,
        "MiB after": resident_after(1_000_000),
    }


def reverb_speed(rows: int) -> dict[str, float]:
    try:
        import reverb
        from tf_agents.replay_buffers import reverb_replay_buffer, reverb_utils
    except ImportError:
        return {}
    from tf_agents.specs import tensor_spec

    table = reverb.Table(
        "table",
        reverb.selectors.Uniform(),
        reverb.selectors.Fifo(),
        rows,
        reverb.rate_limiters.MinSize(1),
        signature=tensor_spec.add_outer_dim(SPEC),
    )
    server = reverb.Server([table])
    buffer = reverb_replay_buffer.ReverbReplayBuffer(
        SPEC, "table", work.WINDOW, local_server=server
    )
    observers = [
        reverb_utils.ReverbAddTrajectoryObserver(buffer.py_client, "table", work.WINDOW)
        for _ in range(work.ENVS)
    ]
    source = itertools.cycle(
        [
            [tf.nest.map_structure(lambda f, i=i: f[i], row) for i in range(work.ENVS)]
            for row in ROWS
        ]
    )
    figures = {"add, Python": microseconds(lambda: [o(r) for o, r in zip(observers, next(source))])}
    figures["windows, iterator"] = from_iterator(buffer.as_dataset(work.BATCH, work.WINDOW))
    for observer in observers:
        observer.close()
    return figures


if __name__ == "__main__":
    task, name, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
    if name == "reverb":
        print(json.dumps(reverb_speed(size)))
    elif name == "empty_loop":
        print(json.dumps(empty_loop()))
    elif task == "priorities":
        print(json.dumps(priorities(size)))
    else:
        tasks = {each.__name__: each for each in (speed, scaling, footprint, growth)}
        print(json.dumps(tasks[task](name, size)))
