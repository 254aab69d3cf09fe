"""The Q-learning agents."""
