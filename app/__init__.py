"""What people touch: the REST API, the web page and the command line."""
