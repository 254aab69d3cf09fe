"""Environments in other processes. What a worker imports from here needs no TensorFlow."""
