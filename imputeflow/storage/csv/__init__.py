"""Read CSV files as typed columns, and write them back with unchanged cells preserved."""
