"""What people touch: the REST API, the command line and the Python client."""
