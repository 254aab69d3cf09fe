import os
import warnings

import pytest
import tensorflow as tf

from tfa_ext._system import _versions


def installed(monkeypatch, **versions):
    monkeypatch.setattr(_versions.metadata, "version", versions.__getitem__)


def test_a_pair_that_would_crash_is_refused(monkeypatch):
    installed(monkeypatch, tensorflow="2.22.0", numpy="1.26.4")
    with pytest.raises(ImportError, match="numpy>=2"):
        _versions.check_numpy()


@pytest.mark.parametrize(("keras", "value"), [("2.15.0", None), ("3.16.0", "1")])
def test_keras_2_is_chosen_only_beside_keras_3_and_a_late_import_warns(monkeypatch, keras, value):
    installed(monkeypatch, keras=keras)
    monkeypatch.setattr(os, "environ", {})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _versions.select_keras_2()
    assert os.environ.get("TF_USE_LEGACY_KERAS") == value
    assert ["import tfa_ext" in str(each.message) for each in caught] == [True] * bool(value)


@pytest.mark.parametrize(
    ("extensions", "wrapt", "value"),
    [("4.5.0", "1.14.2", None), ("4.16.0rc1", "1.14.2", "true"), ("4.16.0", "2.5.2", None)],
)
def test_wrapt_runs_as_python_only_where_it_must(monkeypatch, extensions, wrapt, value):
    installed(monkeypatch, wrapt=wrapt, **{"typing-extensions": extensions})
    monkeypatch.setattr(os, "environ", {})
    _versions.select_python_wrapt()
    assert os.environ.get("WRAPT_DISABLE_EXTENSIONS") == value


def test_an_export_that_would_fail_is_refused_beforehand(monkeypatch):
    class AsInNewerTypingExtensions(type):
        def __instancecheck__(cls, instance):
            raise TypeError(f"this __dict__ descriptor does not support {type(instance)} objects")

    _versions.check_export()
    protocol = AsInNewerTypingExtensions("Protocol", (), {})
    monkeypatch.setattr(tf.types.experimental, "SupportsTracingProtocol", protocol)
    with pytest.raises(ImportError, match="import tfa_ext") as caught:
        _versions.check_export()
    assert "_DictWrapper" in str(caught.value.__cause__)
