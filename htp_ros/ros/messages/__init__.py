"""Conversion of a forecast to ROS messages, RViz markers and grids."""
