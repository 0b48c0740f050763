"""Exact k-nearest-neighbor search in the presence of missing values.

A *query* is a row to impute, a *cell* is one of its missing values, and a *donor* is a training
row. Each cell has separate neighbors, because a donor must have a value in the cell's column.

Donors are ranked by a *distance key*: the weighted mean of `|difference| ** p` over the predictors
that both rows have. Ties go to the donor with the lower index.

`index` and `grouped_index` are the entry points. `kd_tree` stores the donors in SIMD tiles,
`search` traverses the tree, `prefilter` discards donors in float32, and `top_k` ranks the rest in
float64. `aggregation` turns neighbors into predictions.
"""
