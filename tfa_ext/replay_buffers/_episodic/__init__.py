"""Whole episodes of any length, in one log of rows."""
