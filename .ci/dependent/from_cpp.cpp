// Fails unless the headers, their defaults and the type support that a subscription needs are there.
#include <htp_ros/msg/predictions.hpp>
#include <htp_ros/msg/tracked_person.hpp>
#include <rosidl_typesupport_cpp/message_type_support.hpp>

int main()
{
  using htp_ros::msg::Predictions;
  const bool supported = rosidl_typesupport_cpp::get_message_type_support_handle<Predictions>();
  return supported && htp_ros::msg::TrackedPerson().observed ? 0 : 1;
}
