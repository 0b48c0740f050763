"""Type inference for columns stored as text: NA values, numbers, dates, booleans and categories."""
