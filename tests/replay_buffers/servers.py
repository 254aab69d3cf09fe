"""A Reverb server for one test."""

import pytest

from tfa_ext.replay_buffers import ReverbReplayBuffer


def start_server(spec, priority_exponent=0.0, rate_limiter=None):
    reverb = pytest.importorskip("reverb")
    table = ReverbReplayBuffer.make_table(spec, "rows", 1000, priority_exponent, rate_limiter)
    server = reverb.Server([table])
    return server, f"127.0.0.1:{server.port}"
