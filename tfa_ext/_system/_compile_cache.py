"""Keeps XLA's compiled programs in the user's cache folder, so that a later run skips compiling.

TensorFlow fails on a damaged entry, bounds nothing, and would load code for another processor. So
it gets a folder of its own, with links to the entries that suit this machine and are undamaged.
"""

import atexit
import contextlib
import hashlib
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from tfa_ext._system import _versions

MOST_BYTES = 2**28
_FLAG = "--tf_xla_persistent_cache_directory"


@contextlib.contextmanager
def in_use(threads: int) -> Iterator[None]:
    """Start TensorFlow inside. It reads its flags once, and no child may inherit ours."""
    given = os.environ.get("TF_XLA_FLAGS", "")
    if _versions.keeps_programs() and _FLAG not in given and "tensorflow" not in sys.modules:
        # A run is only slower without a cache.
        with contextlib.suppress(OSError, RuntimeError):
            home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
            cache = Cache(Path(home, "tfa_ext", "xla"), _machine(threads))
            atexit.register(cache.close)
            os.environ["TF_XLA_FLAGS"] = f'{given} {_FLAG}="{cache.own}"'
    try:
        yield
    finally:
        os.environ["TF_XLA_FLAGS"] = given


class Cache:
    """An entry of `shared` is named `machine.checksum.name`, and is `own / name` to TensorFlow."""

    def __init__(self, shared: Path, machine: str) -> None:
        # The entries are machine code, so nobody else may write them.
        shared.mkdir(0o700, parents=True, exist_ok=True)
        self._shared, self._machine = shared.resolve(), machine
        self.own = Path(tempfile.mkdtemp(prefix="tfa_ext-xla-"))
        for entry in self._shared.glob(f"{machine}.*.*"):
            # Another process may just have removed it.
            with contextlib.suppress(OSError):
                _, checksum, name = entry.name.split(".", 2)
                if checksum == _checksum(entry):
                    (self.own / name).symlink_to(entry)
                else:
                    entry.unlink()

    def close(self) -> None:
        """Shares what was compiled, and removes the oldest entries beyond the bound."""
        with contextlib.suppress(OSError):
            for new in self.own.glob("*XLA_CPU_JIT.pb"):
                if not new.is_symlink():
                    # Under this name no process takes it for an entry, or sees half of it.
                    copy = Path(shutil.copy(new, self._shared / self.own.name))
                    copy.replace(self._shared / f"{self._machine}.{_checksum(new)}.{new.name}")
            total = 0
            for entry in sorted(self._shared.iterdir(), key=os.path.getmtime, reverse=True):
                total += entry.stat().st_size
                if total > MOST_BYTES:
                    entry.unlink()
        shutil.rmtree(self.own, ignore_errors=True)


def _machine(threads: int) -> str:
    """Names all that shapes a program beside its graph. Only Linux lists a processor's features."""
    features = re.findall(r"(?m)^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text())[:1]
    parts = features, metadata.version("tensorflow"), os.environ.get("XLA_FLAGS"), threads
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _checksum(path: Path) -> str:
    return f"{zlib.crc32(path.read_bytes()):08x}"
