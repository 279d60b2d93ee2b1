"""LiteRT on a GPU. So far only its objections, from which the report predicts fallbacks."""
