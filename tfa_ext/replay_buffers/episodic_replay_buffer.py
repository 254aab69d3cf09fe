"""Stands in for `tf_agents.replay_buffers.episodic_replay_buffer`."""

from tf_agents.replay_buffers.episodic_replay_buffer import BufferInfo, Episodes

from tfa_ext.replay_buffers._episodic.buffer import EpisodicReplayBuffer
from tfa_ext.replay_buffers._episodic.stateful import StatefulEpisodicReplayBuffer

__all__ = ["BufferInfo", "Episodes", "EpisodicReplayBuffer", "StatefulEpisodicReplayBuffer"]
