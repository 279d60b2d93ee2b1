"""What a job can be told. The API validates with this package, so it imports no framework."""

from compiler_core.settings.job import Settings, knob_name, parse_settings, settings_model

__all__ = ["Settings", "knob_name", "parse_settings", "settings_model"]
