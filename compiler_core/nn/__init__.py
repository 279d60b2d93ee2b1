"""The layers of neural networks in canonical operators, each written once for every importer.

A function takes a `Builder`, values and plain arguments, and knows no framework's names. It raises
`ShapeError` for what is not valid, and `refusal.Unsupported` for what is valid but cannot be built.
"""
