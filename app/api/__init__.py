"""The REST API. It never parses a model: that happens in a worker's sandbox."""
