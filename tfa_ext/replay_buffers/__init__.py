"""Replay buffers that respect episode ends and drop into TF-Agents pipelines."""

from tfa_ext.replay_buffers import episodic_replay_buffer, tf_uniform_replay_buffer
from tfa_ext.replay_buffers._episodic.buffer import EpisodicReplayBuffer
from tfa_ext.replay_buffers._episodic.stateful import StatefulEpisodicReplayBuffer
from tfa_ext.replay_buffers._reverb.buffer import ReverbReplayBuffer
from tfa_ext.replay_buffers._reverb.observer import ReverbObserver
from tfa_ext.replay_buffers._sequence.buffer import SequenceReplayBuffer
from tfa_ext.replay_buffers._sequence.hindsight import HindsightReplayBuffer
from tfa_ext.replay_buffers._sequence.lambda_cache import CacheSample, LambdaReturnCache
from tfa_ext.replay_buffers._sequence.prioritized import (
    PrioritizedInfo,
    PrioritizedSequenceReplayBuffer,
)
from tfa_ext.replay_buffers._sequence.uniform import TFUniformReplayBuffer

__all__ = [
    "CacheSample",
    "EpisodicReplayBuffer",
    "HindsightReplayBuffer",
    "LambdaReturnCache",
    "PrioritizedInfo",
    "PrioritizedSequenceReplayBuffer",
    "ReverbObserver",
    "ReverbReplayBuffer",
    "SequenceReplayBuffer",
    "StatefulEpisodicReplayBuffer",
    "TFUniformReplayBuffer",
    "episodic_replay_buffer",
    "tf_uniform_replay_buffer",
]
