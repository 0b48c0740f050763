"""Data splits, synthetic missingness and sample weights, for tuning and evaluation."""
