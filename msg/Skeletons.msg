# The skeletons seen at one instant. They are optional for each person, and can have any rate.

# The stamp of the measurement and the frame of the joints. Both are required.
std_msgs/Header header
# The joint order: jta22, coco17, body18, body25, body34, body38, kinect32, mediapipe33, h36m17
# or smpl24.
string layout
Skeleton[] skeletons
