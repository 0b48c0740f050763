"""Immutable pydantic models that define the Python keywords, YAML keys and JSON Schema."""
