"""Loaders that convert each supported schema format to a `TableSpec`."""
