"""Calls the commands as real processes."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def call(module, *arguments, **variables):
    """With none of the tests' settings of logs and threads, and with `variables` set."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_") or "ONEDNN" in k}
    return subprocess.run(
        [sys.executable, "-m", f"tfa_ext.cli.{module}", *map(str, arguments)],
        cwd=ROOT,
        env={**environment, **variables},
        capture_output=True,
        text=True,
        timeout=300,
    )


def output_of(module, *arguments, **variables):
    result = call(module, *arguments, **variables)
    assert result.returncode == 0, (arguments, result.stderr)
    return result.stdout
