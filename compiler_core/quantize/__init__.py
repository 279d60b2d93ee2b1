"""Quantization within an accuracy budget. `stage.quantize` is the way in."""
