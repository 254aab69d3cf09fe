"""One frozen dataclass for each `--agent`: its settings, and how to build it from them.

Subclass one, and give your class to `Run` or as `--agent=module:Class`. The commands read these
classes before they load TensorFlow, so each imports what it builds with inside `build`.
"""

from tfa_ext._system._setting import document, setting
from tfa_ext.training.presets._base import Preset
from tfa_ext.training.presets._control import Ddpg, Sac, Td3
from tfa_ext.training.presets._dqn import Dqn, DqnRnn
from tfa_ext.training.presets._lambda_dqn import LambdaDqn, Pqn
from tfa_ext.training.presets._off_policy import Replay
from tfa_ext.training.presets._offline import Offline
from tfa_ext.training.presets._on_policy import A2c, Npg, Ppo, Reinforce, Rollouts, Trpo
from tfa_ext.training.presets._parts import Context, LoopOptions, Parts
from tfa_ext.training.presets._recurrent import RecurrentDqn, RecurrentSac

__all__ = [
    "A2c",
    "Context",
    "Ddpg",
    "Dqn",
    "DqnRnn",
    "LambdaDqn",
    "LoopOptions",
    "Npg",
    "Offline",
    "Parts",
    "Ppo",
    "Pqn",
    "Preset",
    "RecurrentDqn",
    "RecurrentSac",
    "Reinforce",
    "Replay",
    "Rollouts",
    "Sac",
    "Td3",
    "Trpo",
    "setting",
]

for _name in __all__:
    if isinstance(_kind := globals()[_name], type) and issubclass(_kind, Preset):
        document(_kind)
