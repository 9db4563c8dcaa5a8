# 1 for the best path.
float32 probability
# Metres, one value per step.
float64[] x
float64[] y
# Square metres, one value per step. May be empty for a mode.
float32[] cov_xx
float32[] cov_xy
float32[] cov_yy
