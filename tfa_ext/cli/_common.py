"""What the commands share: short help, errors without tracebacks, and a quiet start."""

import contextlib
import gc
import importlib
import io
import os
import re
import signal
import sys
import tempfile
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from absl import flags

import tfa_ext
from tfa_ext._system import _signals, _stderr, _threads

_USER_ERRORS = (ValueError, TypeError, OSError, ImportError, RuntimeError, FloatingPointError)


def run(
    main: Callable[[list[str]], int | None],
    flag_values: flags.FlagValues,
    describe: Callable[[], str],
    define_more: Callable[[], None] | None = None,
) -> NoReturn:
    """Parses the flags, calls `main` with what is left, and exits.

    `define_more` adds the flags that depend on the others' values, such as an agent's settings.
    """
    arguments = ["tfa", *(word for word in sys.argv[1:] if word not in ("-h", "-help", "--help"))]
    flag_values.set_gnu_getopt()
    for number in _signals.STOPS:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe has the local encoding, which lacks many of a user's own characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        if "--version" in arguments:
            print(f"tfa_ext {tfa_ext.__version__}")
            sys.exit(0)
        if define_more:
            flag_values(arguments, known_only=True)
            define_more()
            flag_values.unparse_flags()
        rest = flag_values(arguments)[1:]
        if len(arguments) < len(sys.argv):
            print(describe())
            sys.exit(0)
        sys.exit(main(rest))
    except flags.Error as error:
        _fail(f"{error}. See --help.", 2)
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
    except MemoryError as error:
        _fail(f"Error: Out of memory ({error}). Lower the sizes in the settings or env_options.", 1)
    except _USER_ERRORS as error:
        # An error from a user's own environment needs its traceback.
        if not _raised_by_us(error):
            raise
        # gin adds a line for each constructor that the error passed through.
        _fail("Error: " + str(error).partition("\n  In call to configurable")[0], 1)


def define_baseline(flag_values: flags.FlagValues) -> None:
    about = "a controller to compare the curve with: a run, an export, module:Class or random"
    flags.DEFINE_string("baseline", None, about, flag_values=flag_values)


def define_trust(flag_values: flags.FlagValues) -> None:
    about = "run any code that the folder names, and any op that its export holds"
    flags.DEFINE_bool("trust", False, about, flag_values=flag_values)


def flag_lines(flag_values: flags.FlagValues, names: Sequence[str]) -> str:
    return table(flag_rows(flag_values, names))


def flag_rows(flag_values: flags.FlagValues, names: Sequence[str]) -> dict[str, tuple[Any, str]]:
    return {name: (flag_values[name].default, flag_values[name].help) for name in names}


def table(rows: dict[str, tuple[Any, str]]) -> str:
    """One line for each flag: its default, and what it is."""

    def shown(value: Any) -> str:
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return (
            str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
        )

    return "\n".join(
        f"  {f'--{name}={shown(default)}':<33} {about}" for name, (default, about) in rows.items()
    )


def folder_name(text: str) -> str:
    """A user's text as one harmless path component. Different texts get different names."""
    name = re.sub(r"[^\w=,.+-]|^\.", "_", text, flags=re.ASCII)[:100]
    return name if name == text else f"{name}-{zlib.crc32(text.encode()):08x}"


def import_tensorflow(threads: int = 0, env_may_call_it: bool = False) -> None:
    """Imports TensorFlow and TF-Agents without their notices. 0 threads means all usable CPUs.

    Only the first call counts, since the threads are fixed from then on.
    """
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Otherwise the first process takes nearly all of a GPU's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if not threads and (_threads.usable_cpus() == 1 or _threads.usable_cpus() != os.cpu_count()):
        # TensorFlow does not know of a container's quota.
        threads = _threads.usable_cpus()
    if threads:
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    with _held_stderr(), _no_collection():
        tf = importlib.import_module("tensorflow")
        importlib.import_module("tf_agents")
        tf.get_logger().setLevel("ERROR")
        if threads:
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            # An environment steps on one of these threads, and its own call would wait for it.
            tf.config.threading.set_inter_op_parallelism_threads(max(threads, 1 + env_may_call_it))
        # This prints a line on some versions.
        tf.config.list_logical_devices()
    warnings.filterwarnings("ignore", category=DeprecationWarning)
    warnings.filterwarnings("ignore", message="pkg_resources is deprecated")


def start_xla_quietly() -> None:
    """The first compilation prints a line on some versions."""
    from tfa_ext._tf import _xla

    with _held_stderr():
        _xla.is_allowed()


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Modules last, so looking for garbage among them only slows the import and later tracing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _held_stderr() -> Iterator[None]:
    """Drops what C++ and Python write to standard error, unless the block fails."""
    with tempfile.TemporaryFile() as held, _stderr.redirected_to(held) as original:
        try:
            yield
        except Exception:
            held.seek(0)
            original.buffer.write(held.read())
            raise


def _raised_by_us(error: BaseException) -> bool:
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    module = frame.tb_frame.f_globals.get("__name__", "") if frame else ""
    return isinstance(error, OSError) or module.startswith(("tfa_ext", "__main__"))


def _fail(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
