"""Benchmarks of the PyTorch importer. They run in a Python that has `requirements.txt`, and reach
Graphkiln through its client."""
