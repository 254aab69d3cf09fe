"""Calls to a Reverb server that fail when it is down. Reverb's own wait for ever."""

from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

from tfa_ext._system import _threads, _versions

_Result = TypeVar("_Result")
_SECONDS_BETWEEN_PINGS = 1
_PING_SECONDS = 5


class Connection:
    """One table on a server."""

    def __init__(self, address: str, table: str) -> None:
        self.reverb = _versions.require_reverb()
        self.address = address
        self.table = table
        self.client = self.reverb.Client(address)

    def info(self) -> Any:
        """The table's `TableInfo`."""
        try:
            tables = self.client.server_info(timeout=_PING_SECONDS)
        except (self.reverb.DeadlineExceededError, RuntimeError):
            raise ConnectionError(
                f"No Reverb server answers at {self.address}. Start it, or check the address."
            ) from None
        if self.table not in tables:
            raise ValueError(
                f"The server at {self.address} has no table {self.table!r}, but only: "
                f"{', '.join(tables)}."
            )
        return tables[self.table]

    def call(self, function: Callable[[], _Result]) -> _Result:
        """Waits for `function` for as long as the server answers, as a rate limiter may need."""
        future = _threads.in_background(function)
        while not _threads.is_done(future, _SECONDS_BETWEEN_PINGS):
            self.info()
        if isinstance(future.exception(), RuntimeError | tf.errors.OpError):
            self.info()
            raise ConnectionError(f"A call to {self.address} failed: {future.exception()}")
        return future.result()
