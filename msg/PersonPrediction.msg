# The tracker's id, or a generated one if the tracker gave none.
string id
# Metres and metres per second at the header's stamp. z is 0.
geometry_msgs/Point position
geometry_msgs/Vector3 velocity
# The best single path, with its covariance.
PredictedPath best
# Alternative paths, the most probable first.
PredictedPath[] modes
# Seconds since the last observed position.
float32 since_seen
# The number of steps in the model's history that have an observation.
uint8 frames_observed
# The fraction of the model's joints that were visible in those steps.
float32 visible_joint_fraction
