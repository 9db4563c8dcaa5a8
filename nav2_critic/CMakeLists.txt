cmake_minimum_required(VERSION 3.20)
project(htp_nav2_critic CXX C)

# The critic runs inside the control loop, and colcon's default is no optimisation.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

foreach(package ament_cmake htp_ros nav2_mppi_controller pluginlib)
  find_package(${package} REQUIRED)
endforeach()

add_library(${PROJECT_NAME} SHARED people_critic.cpp)
target_compile_options(${PROJECT_NAME} PRIVATE -Wall -Wextra)

if(TARGET nav2_mppi_controller::mppi_controller)
  # From Kilted, MPPI uses Eigen and exports its build settings as a target.
  target_compile_features(${PROJECT_NAME} PRIVATE cxx_std_20)
  target_link_libraries(${PROJECT_NAME}
    ${htp_ros_TARGETS} nav2_mppi_controller::mppi_controller pluginlib::pluginlib)
else()
  # As in MPPI's own build, whose headers use concepts and whose tensors the critic shares.
  find_package(xsimd REQUIRED)
  find_package(xtensor REQUIRED)
  target_compile_features(${PROJECT_NAME} PRIVATE $<IF:$<CXX_COMPILER_ID:GNU>,cxx_std_17,cxx_std_20>)
  target_compile_options(${PROJECT_NAME} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fconcepts>)
  target_compile_definitions(${PROJECT_NAME} PRIVATE XTENSOR_ENABLE_XSIMD XTENSOR_USE_XSIMD)
  ament_target_dependencies(${PROJECT_NAME} htp_ros nav2_mppi_controller pluginlib)
  target_link_libraries(${PROJECT_NAME} xtensor xsimd)
endif()

install(TARGETS ${PROJECT_NAME} DESTINATION lib)
pluginlib_export_plugin_description_file(nav2_mppi_controller critics.xml)
ament_package()
