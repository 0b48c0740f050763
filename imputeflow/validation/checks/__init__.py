"""Checks of a frame against a `TableSpec`."""
