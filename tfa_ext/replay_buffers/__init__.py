"""Replay buffers that respect episode ends and drop into TF-Agents pipelines."""

from tfa_ext.replay_buffers import episodic_replay_buffer, tf_uniform_replay_buffer
from tfa_ext.replay_buffers._episodic import EpisodicReplayBuffer
from tfa_ext.replay_buffers._hindsight import HindsightReplayBuffer
from tfa_ext.replay_buffers._lambda_cache import LambdaReturnCache
from tfa_ext.replay_buffers._prioritized import PrioritizedSequenceReplayBuffer
from tfa_ext.replay_buffers._reverb_buffer import ReverbReplayBuffer
from tfa_ext.replay_buffers._reverb_observer import ReverbObserver
from tfa_ext.replay_buffers._sequence import SequenceReplayBuffer, TFUniformReplayBuffer
from tfa_ext.replay_buffers._stateful import StatefulEpisodicReplayBuffer

__all__ = [
    "EpisodicReplayBuffer",
    "HindsightReplayBuffer",
    "LambdaReturnCache",
    "PrioritizedSequenceReplayBuffer",
    "ReverbObserver",
    "ReverbReplayBuffer",
    "SequenceReplayBuffer",
    "StatefulEpisodicReplayBuffer",
    "TFUniformReplayBuffer",
    "episodic_replay_buffer",
    "tf_uniform_replay_buffer",
]
