<?xml version="1.0"?>
<?xml-model href="http://download.ros.org/schema/package_format3.xsd" schematypens="http://www.w3.org/2001/XMLSchema"?>
<package format="3">
  <name>htp_nav2_critic</name>
  <version>0.2.0</version>
  <description>A critic that steers Nav2's MPPI controller away from where people will be.</description>
  <maintainer email="htp_ros@example.invalid">The htp_ros contributors</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>

  <depend>htp_ros</depend>
  <depend>nav2_mppi_controller</depend>
  <depend>pluginlib</depend>
  <depend condition="$ROS_DISTRO == humble or $ROS_DISTRO == jazzy">xsimd</depend>
  <depend condition="$ROS_DISTRO == humble or $ROS_DISTRO == jazzy">xtensor</depend>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
