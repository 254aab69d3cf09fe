"""A Reverb table behind the calls of the local buffers."""
