"""Where a file will run."""
