"""Proof that an artifact computes what its source does. docs/verification.md has the method."""
