"""What stands between a batch of environments and an agent."""
