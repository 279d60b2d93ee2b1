"""The web page. It is static files, and knows the server only by its public API."""
