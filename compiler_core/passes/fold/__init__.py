"""Passes that compute at compile time."""
