"""Metrics, baselines, and the scoring of models against recordings."""
