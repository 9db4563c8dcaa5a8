"""Social-TransMotion on a frozen skeleton encoder: features, network, checkpoints and serving."""
