"""Numba kernels behind the Numba backend. Tests hold each to torch's results."""
