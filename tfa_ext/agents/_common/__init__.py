"""What all of our agents share."""
