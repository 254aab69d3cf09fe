import subprocess
import sys

import pytest

COMMAND = """
import atexit, os, sys, time
from tfa_ext._system import _threads

class FailsInTheTeardown:
    def __del__(self, leave=os._exit):
        leave(7)

sys.held = FailsInTheTeardown()
with _threads.exit_status_kept():
    atexit.register(print, "cleaned up", end="")
    _threads.in_background({call})
    time.sleep(0.2)
    sys.exit(3)
"""


@pytest.mark.parametrize(("seconds", "status"), [(60, 3), (0, 7)])
def test_only_a_pending_call_makes_a_command_skip_the_teardown(seconds, status):
    code = COMMAND.format(call=f"lambda: time.sleep({seconds})")
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, "cleaned up")
