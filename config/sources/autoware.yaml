# Autoware's multi-object tracker. Needs autoware_perception_msgs.
# Reads perception/object_recognition/tracking/objects, and `skeletons` if anything publishes it.
/**:
  ros__parameters:
    source: autoware
    fixed_frame: map  # Autoware tracks in it, and has no odom
