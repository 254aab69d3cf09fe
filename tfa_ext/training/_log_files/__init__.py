"""How a run reads its logs: their spaces, and the episodes that it holds out."""
