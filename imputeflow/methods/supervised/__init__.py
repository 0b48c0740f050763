"""Components of the supervised methods, which predict each column from the other columns."""
