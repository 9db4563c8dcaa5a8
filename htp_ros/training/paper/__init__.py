"""The paper's experiments, rerun on any data."""
