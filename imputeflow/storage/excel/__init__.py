"""Read a worksheet with the CSV reader's rules, and write one without formulas."""
