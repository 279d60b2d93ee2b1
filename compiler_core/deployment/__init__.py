"""Where a TFLite file runs: on which runtimes, on which delegates, and how fast."""
