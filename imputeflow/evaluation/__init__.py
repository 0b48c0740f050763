"""Holdout scores and prediction intervals of a fit."""
