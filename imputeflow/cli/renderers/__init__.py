"""Renders command results for the terminal.

Text that originates in the data must pass through `render_escaped_line`.
"""
