"""Keras files: screened, loaded, then traced into a TensorFlow graph."""

# It sets the environment that Keras reads on import.
import compiler_core.importers.tensorflow  # noqa: F401
