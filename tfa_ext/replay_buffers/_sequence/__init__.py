"""Windows from a ring of rows: uniform, prioritized, in hindsight, or as λ-return entries."""
