"""The NNAPI back end against outside data: python -m benchmarks.nnapi SHARED"""
