import os
import warnings

import pytest

from tfa_ext import _compat


def installed(monkeypatch, **versions):
    monkeypatch.setattr(_compat.metadata, "version", versions.__getitem__)


def test_a_pair_that_would_crash_is_refused(monkeypatch):
    installed(monkeypatch, tensorflow="2.22.0", numpy="1.26.4")
    with pytest.raises(ImportError, match="numpy>=2"):
        _compat.check_numpy()


@pytest.mark.parametrize(("keras", "value"), [("2.15.0", None), ("3.16.0", "1")])
def test_keras_2_is_chosen_only_beside_keras_3_and_a_late_import_warns(monkeypatch, keras, value):
    installed(monkeypatch, keras=keras)
    monkeypatch.setattr(os, "environ", {})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _compat.select_keras_2()
    assert os.environ.get("TF_USE_LEGACY_KERAS") == value
    assert ["import tfa_ext" in str(each.message) for each in caught] == [True] * bool(value)
