"""Passes that pay on a microcontroller."""
