"""How far back a policy looks."""
