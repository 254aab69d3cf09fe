"""What a process of `python -m tests` runs. One that is not forked finds it here by name."""

import os
import sys

import pytest


def run_file(path, options, scratch):
    with (scratch / "output").open("w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
    own = ["-q", "-p", "no:cacheprovider", f"--basetemp={scratch / 'tmp'}"]
    sys.exit(int(pytest.main([path, *own, *options])))
