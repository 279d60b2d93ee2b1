"""Passes that change the order of the work."""
