"""Microcontrollers, as TFLite Micro runs a file on them."""
