"""How many planted faults verification catches."""
