"""Readers of source models. `loading.load_source` picks one by the upload's content."""
