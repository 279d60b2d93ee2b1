"""Commands that measure Graphkiln. Run each as `python -m benchmarks.NAME`."""
