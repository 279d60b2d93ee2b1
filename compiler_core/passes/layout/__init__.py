"""Passes that change how tensors are arranged."""
