"""Schema validation: loads pandera schemas or inline rules, and checks pandas or polars frames."""

from imputeflow.validation.validator import SchemaValidator

__all__ = ["SchemaValidator"]
