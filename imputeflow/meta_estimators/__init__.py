"""Estimators that wrap an imputation method: per group, along time, or on past rows only."""
