"""The Python API: fitting, transforming, report building and model serialization."""
