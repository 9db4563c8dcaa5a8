# Any detector that publishes vision_msgs/Detection3DArray. Needs vision_msgs.
# Reads detections_3d, and `skeletons` if anything publishes it.
/**:
  ros__parameters:
    source: vision_msgs
    # What the detector writes in `class_id` for a person. Keep the quotes around a number: "0".
    person_classes: "person,pedestrian,human,people"
