"""The charts of the HTML report, rendered as inline SVG."""
