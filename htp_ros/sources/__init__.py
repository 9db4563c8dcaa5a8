"""Converts any tracker's messages to `Tracks` and `Skeletons` in the fixed frame, without ROS."""
