# The same for one person from message to message.
string id
# Metres, in the header's frame.
geometry_msgs/Point position
# False while the tracker coasts, that is, extrapolates the position of an undetected person.
bool observed true
