"""The Nav2 parameters with which its controllers read the forecast. Needs no ROS."""
