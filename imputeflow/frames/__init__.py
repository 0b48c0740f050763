"""Conversion between pandas or polars frames and the NumPy arrays that models take as input."""
