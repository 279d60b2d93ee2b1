"""Arenas in TFLite Micro, and cycles on an Ethos-U, beside TensorFlow's files."""
