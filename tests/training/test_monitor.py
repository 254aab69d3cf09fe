"""What the terminal shows of a run's speed."""

import types

from tfa_ext.training import _monitor
from tfa_ext.training._loop.base import Loop


def test_the_time_left_never_counts_compiling(capsys, monkeypatch):
    monkeypatch.setattr(_monitor, "_SECONDS_BETWEEN_LINES", -1)
    loop, run = Loop(None), types.SimpleNamespace(steps=0, evaluations=[])
    terminal = _monitor.Terminal(6500, loop, None)

    def line_after(rate, **metrics):
        run.steps += 100
        terminal.on_progress(run, {"steps_per_second": rate, **metrics})
        return capsys.readouterr().err.splitlines()[-1]

    terminal.on_start(run)
    loop._on_compile()
    assert capsys.readouterr().err == "step 0/6500, compiling, which can take a minute\n"
    assert line_after(2) == "step 100/6500"
    assert line_after(1000) == "step 200/6500, 1000 steps/s, 00:06 left"
    assert line_after(3, loss=1) == "step 300/6500"
    assert line_after(300, loss=1) == "step 400/6500, 300 steps/s, 00:20 left"
    assert line_after(60, loss=1) == "step 500/6500, 100 steps/s, 01:00 left"

    loop._on_compile()
    assert "step 500/6500, compiling" in capsys.readouterr().err
    assert line_after(2, loss=1) == "step 600/6500"
    assert line_after(100, loss=1) == "step 700/6500, 100 steps/s, 00:58 left"
