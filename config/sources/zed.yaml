# Stereolabs ZED body tracking. Needs zed_msgs, and `body_tracking.bt_enabled: true` in the wrapper.
# Reads zed/zed_node/body_trk/skeletons.
/**:
  ros__parameters:
    source: zed
