"""Each operator in simpler ones, once, for whoever lacks it."""
