# A detector that publishes geometry_msgs/PoseArray, such as DR-SPAAM. Needs no other package.
# Reads dr_spaam_detections, and `skeletons` if anything publishes it.
/**:
  ros__parameters:
    source: pose_array
