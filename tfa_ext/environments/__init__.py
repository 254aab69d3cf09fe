"""Environments by name, with time limits that bootstrap, and adapters for other libraries."""

from typing import TYPE_CHECKING

import lazy_loader

from tfa_ext.environments import janggi as janggi
from tfa_ext.environments import portfolio as portfolio
from tfa_ext.environments._description import Task

if TYPE_CHECKING:
    from tfa_ext.environments._backends.gymnasium_wrapper import GymnasiumWrapper
    from tfa_ext.environments._backends.tensor_task import Draws, TensorTask
    from tfa_ext.environments._loading import load
    from tfa_ext.environments._tasks.operations import BaseStock, HeatingCurve
    from tfa_ext.environments._wrappers.action_masks import InfoMaskWrapper
    from tfa_ext.environments._wrappers.history import PreviousActionRewardWrapper

__all__ = [
    "BaseStock",
    "Draws",
    "GymnasiumWrapper",
    "HeatingCurve",
    "InfoMaskWrapper",
    "PreviousActionRewardWrapper",
    "Task",
    "TensorTask",
    "load",
]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "_backends.gymnasium_wrapper": ["GymnasiumWrapper"],
        "_backends.tensor_task": ["Draws", "TensorTask"],
        "_loading": ["load"],
        "_tasks.operations": ["BaseStock", "HeatingCurve"],
        "_wrappers.action_masks": ["InfoMaskWrapper"],
        "_wrappers.history": ["PreviousActionRewardWrapper"],
    },
)
