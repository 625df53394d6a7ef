"""The two backends, the C++ core and Numba, behind one protocol."""
