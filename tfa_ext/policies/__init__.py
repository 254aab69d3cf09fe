"""Policies for recurrent agents, and the export of any policy."""

from tfa_ext.policies._export import export
from tfa_ext.policies._state_recording import StateRecordingPolicy

__all__ = ["StateRecordingPolicy", "export"]
