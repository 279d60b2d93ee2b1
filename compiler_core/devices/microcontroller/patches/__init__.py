"""Computes a run of layers patch by patch, so that its large tensors never exist whole."""
