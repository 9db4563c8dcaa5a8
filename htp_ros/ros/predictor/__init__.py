"""The `predictor` node."""
