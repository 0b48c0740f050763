"""Write a run's outputs to staging directories, then replace the published outputs together.

`transaction` is the entry point. It stages files with `staging` and publishes them with
`commit_plan`, which takes `locks`, validates the `targets` and calls `atomic_swap`.
"""
