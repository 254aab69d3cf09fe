"""Recurrent soft actor-critic."""
