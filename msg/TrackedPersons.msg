# The people that a tracker lists at one instant. An empty list means that nobody is there.

# The stamp of the measurement and the frame of the positions. Both are required.
std_msgs/Header header
TrackedPerson[] persons
