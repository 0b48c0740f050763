"""Turns a frame and its settings into an imputation plan and a float64 matrix."""
