"""TFLite files: how our operators are stored, and the writer."""
