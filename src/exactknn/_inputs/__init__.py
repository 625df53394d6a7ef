"""Checks what users pass, and converts it to NumPy arrays. Nothing here reads an index."""
