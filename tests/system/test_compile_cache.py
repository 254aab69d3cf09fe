"""Compiled programs outlast their process, and nothing in the cache can harm a run."""

import os

import pytest

from tests.commands import output_of
from tfa_ext._system import _compile_cache, _versions
from tfa_ext._system._compile_cache import Cache


def compile_into(cache, name, content):
    (cache.own / f"{name}__XLA_CPU_JIT.pb").write_bytes(content)


def seen_by(shared, machine="here"):
    cache = Cache(shared, machine)
    found = {path.name.split("__")[0]: path.read_bytes() for path in cache.own.iterdir()}
    cache.close()
    assert not cache.own.exists()
    return found


def test_processes_share_whole_entries_of_their_own_machine(tmp_path):
    one, other = Cache(tmp_path, "here"), Cache(tmp_path, "here")
    for cache, name in ((one, "a"), (other, "a"), (other, "b")):
        compile_into(cache, name, name.encode() * 9)
    assert seen_by(tmp_path) == {}
    one.close()
    other.close()
    assert seen_by(tmp_path) == {"a": b"a" * 9, "b": b"b" * 9}
    assert seen_by(tmp_path, "there") == {}
    next(tmp_path.glob("*.a__*")).write_bytes(b"a" * 8)
    assert seen_by(tmp_path) == {"b": b"b" * 9}
    assert len(os.listdir(tmp_path)) == 1


def test_the_oldest_entries_go_beyond_the_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(_compile_cache, "MOST_BYTES", 25)
    for time, name in enumerate("abc"):
        compile_into(cache := Cache(tmp_path, "here"), name, bytes(10))
        cache.close()
        os.utime(next(tmp_path.glob(f"*.{name}__*")), (time, time))
    assert seen_by(tmp_path).keys() == {"b", "c"}


@pytest.mark.quick
@pytest.mark.skipif(not _versions.keeps_programs(), reason="needs TensorFlow 2.22")
def test_a_repeated_run_compiles_only_what_is_damaged(tmp_path):
    (scratch := tmp_path / "a folder").mkdir()

    def train(name):
        flags = "--agent=dqn", "--env=CartPole-v1", "--steps=1200", f"--root_dir={tmp_path / name}"
        output_of("train", *flags, XDG_CACHE_HOME=str(tmp_path), TMPDIR=str(scratch))
        assert not list(scratch.glob("tfa_ext-xla-*"))
        entries = {path: path.stat().st_mtime_ns for path in tmp_path.glob("tfa_ext/xla/*")}
        return entries, (tmp_path / name / "eval.csv").read_text().rpartition(",")[0]

    entries, scores = train("first")
    damaged = min(entries, key=os.path.getsize)
    damaged.write_bytes(b"x")
    later, again = train("second")
    assert again == scores and len(later) == len(entries) > 1
    assert set(entries.items()) - set(later.items()) == {(damaged, entries[damaged])}
