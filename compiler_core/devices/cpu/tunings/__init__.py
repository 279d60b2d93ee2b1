"""Passes that suit XNNPACK's kernels, and may cost elsewhere. One to a file."""
