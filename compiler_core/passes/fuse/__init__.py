"""Passes that turn several operators into one."""
