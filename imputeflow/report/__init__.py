"""The report of a run: its data model, quality gates, run history and renderers.

`records` defines the data, and the renderers (`html`, `markdown`, `terminal`) read nothing else.
`models` combines both in the public `Report`.
"""
