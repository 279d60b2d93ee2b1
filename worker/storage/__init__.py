"""The file store: uploads and artifacts, and when they are erased."""
