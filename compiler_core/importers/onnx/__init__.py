"""Reads ONNX models."""

import os

# Without this, onnxruntime reports on the machine and its models to Microsoft. It must be set
# before the library is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
