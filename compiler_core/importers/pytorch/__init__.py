"""PyTorch programs, as `torch.export.save` writes them.

`torch.export.load` would run the archive's pickles and evaluate its text, so it is never called.
"""
