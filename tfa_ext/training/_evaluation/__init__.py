"""Playing a policy, to score, film or record it."""
