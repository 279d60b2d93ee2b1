"""Passes that remove what is redundant, and spell the rest in one way."""
