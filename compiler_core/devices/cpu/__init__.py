"""LiteRT on a CPU, with XNNPACK."""
