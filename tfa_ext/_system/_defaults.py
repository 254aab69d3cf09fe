"""The defaults that agents, networks and buffers share with their presets, each stated once.

They stand here, below TensorFlow, so that `--help` can show them at once. Schedules count updates.
"""


class Memory:
    cell = "taped"
    input_sizes = (32,)
    hidden_sizes = (64, 64)
    reach = 512
    shortcut_width = 64
    with_reach = ("tape", "taped")

    @staticmethod
    def rnn_sizes(cell: object) -> tuple[int, ...]:
        # A unit of these costs far more than a float of a linear cell.
        dear: dict[object, int] = {"lstm": 32, "gru": 32, "delta": 32, "clock": 8, "tape": 4}
        return (dear.get(cell, 192) if isinstance(cell, str) else 192,)


class Loop:
    batch_size = 64
    updates_per_step = 1.0
    warmup_steps = 1000


class Replay:
    capacity = 200_000


class Recurrent:
    """Of both recurrent agents, beside what `_configs` holds."""

    updates_per_step = 1 / 32
    half_life = 3125
    layer_norm = True
    # An update takes one sequence of packed episodes.
    batch_size = 1
    rows = 512
    fewest_rows = 128
    # It grows to hold an episode of 4,096 steps, with room for a few more.
    most_rows = 4224
    recent_share = 1.0

    @staticmethod
    def capacity(num_envs: int, longest_rows: int) -> int:
        """More environments must not shorten the sequences."""
        return max(Replay.capacity, 2 * longest_rows * num_envs)

    @classmethod
    def packed_rows(cls, batch_size: int, rows_of_an_environment: int) -> int:
        """More sequences share the rows of one, and a small buffer gets shorter ones."""
        rows = max(cls.rows // batch_size, cls.fewest_rows)
        return min(rows, max(rows_of_an_environment // 2, 4))

    @classmethod
    def longest_rows(cls, batch_size: int, rows: int, rows_of_an_environment: int) -> int:
        """Only the usual shape grows, since another one has been chosen for a reason."""
        is_usual = (batch_size, rows) == (cls.batch_size, cls.rows)
        return max(min(cls.most_rows, rows_of_an_environment // 2), rows) if is_usual else rows


class RecurrentDqn(Recurrent):
    epsilon = 0.3
    epsilon_spread = 3.0
    epsilon_updates = 280
    learning_rate = 2e-3
    head_batch = 128
    memory_gain = 0.3


class RecurrentSac(Recurrent):
    hidden_sizes = (128, 128)
    learning_rate = 1e-3
    head_batch = 256
    recent_share = 0.25
    memory_gain = exact_gain = 0.08
    # The heads' updates read what the memory gave a while ago, so it must change slowly.
    memory_rate_share = 0.1
    actor_tau = 0.02
    initial_alpha = 0.1
    entropy_share = 0.7


class LambdaDqn:
    learning_rate = 1e-3
    half_life = 6250
    epsilon = 0.05
    epsilon_spread = 0.0
    epsilon_updates = 2250
    layer_norm = True


class Cache:
    cache_size = 6400
    block_size = 50
    batch_size = 64
    refresh_period = 400
    priority_strength = 0.1

    @staticmethod
    def entry_length(has_memory: bool) -> int:
        """No gradient crosses an entry's start."""
        return 10 if has_memory else 1


class Pqn(LambdaDqn):
    epsilon_updates = 1560


class OnPolicy:
    cell = "lstm"
