"""LiteRT's GPU accelerator: what it refuses, what it miscomputes, and a check that runs it."""
