"""Constraints on imputed values, and their enforcement. `profiling` infers them."""
