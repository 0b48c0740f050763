"""Execution of job configs in four stages: validate, fit, fill and publish."""
