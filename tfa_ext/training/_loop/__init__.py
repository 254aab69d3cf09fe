"""Acting, stepping, adding and training in one graph."""
