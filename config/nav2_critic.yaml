# What Nav2's MPPI controller needs in order to read ~/risk. nav2.launch.py applies this to each
# MPPI controller in a copy of your parameters.
controller_server:
  ros__parameters:
    FollowPath:
      # PeopleCritic comes first, so that the other critics score the manoeuvres that it samples.
      critics: ["PeopleCritic", "TwirlingCritic"]
      # Stock is 0.015. This control cost assumes MPPI's own noise. Among manoeuvres, it favours
      # those that oppose the current control sequence.
      gamma: 0.0
      # With gamma at 0 nothing else ends a turn, and the robot may drive in a circle.
      TwirlingCritic:
        cost_weight: 5.0
      # At the stock 14, the robot stays on its path instead of stepping aside.
      PathAlignCritic:
        cost_weight: 3.0
      # At the stock 5, the robot waits beside its goal for as long as people pass near it.
      GoalCritic:
        cost_weight: 15.0
