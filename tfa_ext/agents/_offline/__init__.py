"""Learning from logged episodes alone."""
