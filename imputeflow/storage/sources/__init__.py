"""Open an input of any location and format as a repeatable sequence of row batches."""
