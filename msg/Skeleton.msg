# The id of this person's track.
string id
# x, y, z of each joint in turn. Metres, in the header's frame. NaN is a missing joint.
float64[] xyz
# Empty, or one value from 0 to 1 for each joint.
float32[] confidence
