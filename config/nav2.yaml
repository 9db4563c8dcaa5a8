# What Nav2 needs in order to read ~/occupancy. nav2.launch.py applies this to a copy of your
# parameters when the critic is not used. The names are the same in Humble, Jazzy and Lyrical.
local_costmap:
  local_costmap:
    ros__parameters:
      # Stock is 3 m, which a person crosses in two seconds. Use at most 256 cells on each side:
      # the filter redraws no more cells than the mask has.
      width: 6
      height: 6
      filters: ["people_filter"]
      people_filter:
        plugin: "nav2_costmap_2d::KeepoutFilter"
        enabled: true
        filter_info_topic: "/people_filter_info"
      # The weights below also apply near walls, so the inflation must fall off faster than at the
      # stock 3.0, or the robot stops at doors. For DWB use 100, as nav2.launch.py does. Give the
      # same value to Regulated Pure Pursuit's inflation_cost_scaling_factor, and on Humble to
      # ObstaclesCritic.cost_scaling_factor.
      inflation_layer:
        cost_scaling_factor: 15.0

controller_server:
  ros__parameters:
    FollowPath:  # stands for each DWB or MPPI controller, whose `critics` must list its critic
      BaseObstacle:  # DWB, Humble's default controller
        scale: 1.0  # stock is 0.02
      CostCritic:  # MPPI, the default controller since Jazzy
        enabled: true
        cost_power: 1
        cost_weight: 60.0  # stock is 3.81

people_filter_info_server:
  ros__parameters:
    type: 0  # keep-out
    filter_info_topic: "/people_filter_info"
    mask_topic: "/predictor/occupancy"
    base: 0.0
    multiplier: 1.0
