"""Policies for recurrent agents."""

from tfa_ext.policies._state_recording import StateRecordingPolicy

__all__ = ["StateRecordingPolicy"]
