"""Atomic file output, YAML input and Markdown formatting."""
