"""Readers and writers of Parquet, Arrow IPC and snapshots (see `snapshot`)."""
