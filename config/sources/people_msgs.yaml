# people_msgs/People, from the people stack or HuNavSim. Needs people_msgs.
# Reads people, and `skeletons` if anything publishes it.
/**:
  ros__parameters:
    source: people_msgs
