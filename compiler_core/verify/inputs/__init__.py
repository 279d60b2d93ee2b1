"""Inputs that are valid by construction, and then awkward on purpose."""
