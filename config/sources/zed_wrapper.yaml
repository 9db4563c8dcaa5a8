# For the ZED wrapper, not for the predictor: pass it as `ros_params_override_path`.
/**:
  ros__parameters:
    body_tracking:
      bt_enabled: true
      enable_tracking: true  # provides the ids
      prediction_timeout_s: 0.0  # otherwise the SDK reports extrapolated bodies as observed
    pos_tracking:
      reset_odom_with_loop_closure: false  # otherwise odom jumps to zero, and histories restart
