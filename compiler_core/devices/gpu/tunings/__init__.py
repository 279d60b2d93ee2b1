"""Passes for the GPU alone, one a file."""
