"""How a run reads its task."""
