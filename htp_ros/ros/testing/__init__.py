"""Runs the predictor in a subprocess on an isolated DDS domain, for demos, tests and benchmarks."""
