"""Recurrent networks that take any observation, as `[B]` or `[B, T]`."""

from tfa_ext.networks._actor import RecurrentActorNetwork
from tfa_ext.networks._critic import RecurrentCriticNetwork
from tfa_ext.networks._encoder import Encoder
from tfa_ext.networks._q import RecurrentQNetwork

__all__ = ["Encoder", "RecurrentActorNetwork", "RecurrentCriticNetwork", "RecurrentQNetwork"]
