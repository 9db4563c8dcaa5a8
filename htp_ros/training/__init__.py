"""Training: stage 1 pretrains the skeleton encoder, and stage 2 trains the predictor on it."""
