cmake_minimum_required(VERSION 3.20)
project(htp_ros)

# Without this, --symlink-install warns about each file under the symlink htp_ros/data/msg.
install(CODE "cmake_policy(SET CMP0009 NEW)")

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB messages RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS msg/*.msg)
rosidl_generate_interfaces(${PROJECT_NAME} ${messages}
  DEPENDENCIES builtin_interfaces geometry_msgs std_msgs)
ament_export_dependencies(rosidl_default_runtime)
# rosidl exports NumPy's include directory, which CMake rejects if it is inside this checkout.
if(TARGET ${PROJECT_NAME}__rosidl_generator_py)
  set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py PROPERTY INTERFACE_INCLUDE_DIRECTORIES)
endif()

# rosidl installs the Python package and its __init__.py, so our subpackages go beside its msg/.
ament_get_python_install_dir(site_packages)
file(GLOB packages CONFIGURE_DEPENDS htp_ros/*/__init__.py)
foreach(package ${packages})
  get_filename_component(package_directory ${package} DIRECTORY)
  install(DIRECTORY ${package_directory} DESTINATION ${site_packages}/htp_ros
    PATTERN "__pycache__" EXCLUDE PATTERN "*.pyc" EXCLUDE PATTERN "msg" EXCLUDE)
endforeach()
# In the checkout htp_ros/data/msg is a symlink, which would dangle once installed.
install(DIRECTORY msg DESTINATION ${site_packages}/htp_ros/data)
install(DIRECTORY config launch DESTINATION share/htp_ros PATTERN "__pycache__" EXCLUDE)

function(install_executable name module destination)
  set(script ${PROJECT_BINARY_DIR}/executables/${name})
  configure_file(resource/executable.in ${script} @ONLY)
  install(PROGRAMS ${script} DESTINATION ${destination})
endfunction()

install_executable(htp htp_ros.cli.main bin)
install_executable(predictor htp_ros.ros.predictor.node lib/htp_ros)
install_executable(skeleton_matcher htp_ros.ros.matcher lib/htp_ros)
install_executable(example_planner htp_ros.ros.example_planner lib/htp_ros)

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  # As with the executables, the first python3 on PATH is the one with the pip dependencies.
  ament_add_pytest_test(pytest test
    PYTHON_EXECUTABLE python3 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} TIMEOUT 3600)
endif()

ament_package()
