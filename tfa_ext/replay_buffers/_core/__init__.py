"""What every buffer shares: the base class, lock and staging, row specs and storage."""
