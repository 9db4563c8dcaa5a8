"""The ROS nodes. Only this package and launch/ import ROS."""
