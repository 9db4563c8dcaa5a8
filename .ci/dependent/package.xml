<?xml version="1.0"?>
<package format="3">
  <name>dependent</name>
  <version>0.0.0</version>
  <description>Uses the messages of htp_ros from C++ and Python, as a planner's package would.</description>
  <maintainer email="htp_ros@example.invalid">The htp_ros contributors</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <depend>htp_ros</depend>
  <exec_depend>rclpy</exec_depend>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
