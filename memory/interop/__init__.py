"""Bytes that others own: NumPy arrays, device buffers and DLPack."""
