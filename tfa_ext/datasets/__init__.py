"""Episodes to and from files and other libraries' layouts.

An episode is a `[T, ...]` `Trajectory` of NumPy arrays that ends in its boundary row: what
`buffer.add_episodes` takes, and `buffer.episodes` gives.
"""

from tfa_ext.datasets._arrays import episode
from tfa_ext.datasets._d4rl import from_d4rl
from tfa_ext.datasets._reading import Dataset, read
from tfa_ext.datasets._rlds import from_rlds
from tfa_ext.datasets._stock import from_buffer
from tfa_ext.datasets._table import Table, from_table
from tfa_ext.datasets._writing import write

__all__ = [
    "Dataset",
    "Table",
    "episode",
    "from_buffer",
    "from_d4rl",
    "from_rlds",
    "from_table",
    "read",
    "write",
]
