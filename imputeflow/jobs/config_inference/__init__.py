"""Profiles a table and generates an initial job config for it, for `imputeflow init`.

The field names of this package's public dataclasses are the keys of `imputeflow init --json`.
"""
