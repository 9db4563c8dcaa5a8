cmake_minimum_required(VERSION 3.20)
project(dependent)

find_package(ament_cmake REQUIRED)
find_package(htp_ros REQUIRED)

add_executable(from_cpp from_cpp.cpp)
target_compile_features(from_cpp PRIVATE cxx_std_17)
target_link_libraries(from_cpp ${htp_ros_TARGETS})

install(TARGETS from_cpp DESTINATION lib/dependent)
install(PROGRAMS from_python.py DESTINATION lib/dependent)
ament_package()
