"""Jobs: configuration, records, files, the queue and the sandboxed run."""
