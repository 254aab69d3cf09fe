"""Recurrent networks that take any observation, and the encoders and memory cells inside them."""

from tfa_ext.networks._actor import RecurrentActorNetwork
from tfa_ext.networks._cells import AttentionCell, LinearCell, MemoryCell, twice_differentiable
from tfa_ext.networks._convolution import Conv2D
from tfa_ext.networks._critic import RecurrentCriticNetwork
from tfa_ext.networks._encoder import Encoder
from tfa_ext.networks._fields import FieldEncoder
from tfa_ext.networks._q import RecurrentQNetwork

__all__ = [
    "AttentionCell",
    "Conv2D",
    "Encoder",
    "FieldEncoder",
    "LinearCell",
    "MemoryCell",
    "RecurrentActorNetwork",
    "RecurrentCriticNetwork",
    "RecurrentQNetwork",
    "twice_differentiable",
]
