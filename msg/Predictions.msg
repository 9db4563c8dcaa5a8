# The forecast for each person. Only OK with no persons means that nobody is there.

# Everyone in the input was forecast.
uint8 OK=0
# Some input was rejected, so someone may be missing from the list.
uint8 DEGRADED=1
# There is no usable input. The persons and the stamp are those of the last forecast, with a
# growing covariance.
uint8 STALE=2

# The input's stamp and the fixed frame.
std_msgs/Header header
uint8 status
# Index i of a path is at header.stamp + (i + 1) * step.
builtin_interfaces/Duration step
PersonPrediction[] persons
