"""Model file + settings → artifacts, pass log and report. Start at `pipeline.compile_model`."""

__version__ = "0.1.0"
