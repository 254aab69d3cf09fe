"""Runs and estimates that have logged episodes, and no environment."""
