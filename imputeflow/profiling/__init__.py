"""Infers constraints from the observed cells of an encoded table, for `auto` and for `init`."""
