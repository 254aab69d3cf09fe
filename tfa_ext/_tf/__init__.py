"""Helpers for code that builds TensorFlow graphs."""
