# A tracker's own velocity estimates for one TrackedPersons message.
# Publish one on TRACKS_TOPIC/velocities just before each message of tracks.

# The same stamp and frame as in that message.
std_msgs/Header header
# One for each of its persons, in the same order. Metres per second over the ground, along the
# axes of the header's frame. NaN if unknown.
geometry_msgs/Vector3[] velocities
