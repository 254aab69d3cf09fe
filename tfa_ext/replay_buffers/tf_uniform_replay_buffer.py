"""Stands in for `tf_agents.replay_buffers.tf_uniform_replay_buffer`."""

from tf_agents.replay_buffers.tf_uniform_replay_buffer import BufferInfo

from tfa_ext.replay_buffers._sequence.uniform import TFUniformReplayBuffer

__all__ = ["BufferInfo", "TFUniformReplayBuffer"]
