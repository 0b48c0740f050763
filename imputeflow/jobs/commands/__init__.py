"""The read-only job operations behind `imputeflow check`, `compare` and `explain`."""
