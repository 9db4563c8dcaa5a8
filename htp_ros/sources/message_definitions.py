"""The wire layout of other packages' messages, for bags that embed no definitions.

Only the type, name and order of each field are recorded, which is enough to decode the bytes.
"""

# Package -> message -> its fields, separated by commas.
_MESSAGE_FIELDS = {
    "zed_msgs": {
        "ObjectsStamped": "std_msgs/Header header, Object[] objects",
        "Object": (
            "string label, int16 label_id, string sublabel, float32 confidence, "
            "float32[3] position, float32[6] position_covariance, float32[3] velocity, "
            "bool tracking_available, int8 tracking_state, int8 action_state, "
            "BoundingBox2Di bounding_box_2d, BoundingBox3D bounding_box_3d, "
            "float32[3] dimensions_3d, bool skeleton_available, int8 body_format, "
            "BoundingBox2Df head_bounding_box_2d, BoundingBox3D head_bounding_box_3d, "
            "float32[3] head_position, Skeleton2D skeleton_2d, Skeleton3D skeleton_3d"
        ),
        "BoundingBox2Df": "Keypoint2Df[4] corners",
        "BoundingBox2Di": "Keypoint2Di[4] corners",
        "BoundingBox3D": "Keypoint3D[8] corners",
        "Keypoint2Df": "float32[2] kp",
        "Keypoint2Di": "uint32[2] kp",
        "Keypoint3D": "float32[3] kp",
        "Skeleton2D": "Keypoint2Df[70] keypoints",
        "Skeleton3D": "Keypoint3D[70] keypoints",
    },
    "yolo_msgs": {
        "DetectionArray": "std_msgs/Header header, Detection[] detections",
        "Detection": (
            "int32 class_id, string class_name, float64 score, string id, BoundingBox2D bbox, "
            "BoundingBox3D bbox3d, Mask mask, KeyPoint2DArray keypoints, "
            "KeyPoint3DArray keypoints3d"
        ),
        "BoundingBox2D": "Pose2D center, Vector2 size",
        "BoundingBox3D": "geometry_msgs/Pose center, geometry_msgs/Vector3 size, string frame_id",
        "KeyPoint2D": "int32 id, Point2D point, float64 score",
        "KeyPoint2DArray": "KeyPoint2D[] data",
        "KeyPoint3D": "int32 id, geometry_msgs/Point point, float64 score",
        "KeyPoint3DArray": "KeyPoint3D[] data, string frame_id",
        "Mask": "int32 height, int32 width, Point2D[] data",
        "Point2D": "float64 x, float64 y",
        "Pose2D": "Point2D position, float64 theta",
        "Vector2": "float64 x, float64 y",
    },
    "vision_msgs": {
        "Detection3DArray": "std_msgs/Header header, Detection3D[] detections",
        "Detection3D": (
            "std_msgs/Header header, ObjectHypothesisWithPose[] results, BoundingBox3D bbox, "
            "string id"
        ),
        "BoundingBox3D": "geometry_msgs/Pose center, geometry_msgs/Vector3 size",
        "ObjectHypothesis": "string class_id, float64 score",
        "ObjectHypothesisWithPose": (
            "ObjectHypothesis hypothesis, geometry_msgs/PoseWithCovariance pose"
        ),
    },
    "people_msgs": {
        "People": "std_msgs/Header header, Person[] people",
        "Person": (
            "string name, geometry_msgs/Point position, geometry_msgs/Point velocity, "
            "float64 reliability, string[] tagnames, string[] tags"
        ),
    },
    "hri_msgs": {"IdsList": "std_msgs/Header header, string[] ids"},
    "autoware_perception_msgs": {
        "TrackedObjects": "std_msgs/Header header, TrackedObject[] objects",
        "TrackedObject": (
            "unique_identifier_msgs/UUID object_id, float32 existence_probability, "
            "ObjectClassification[] classification, TrackedObjectKinematics kinematics, "
            "Shape shape"
        ),
        "ObjectClassification": "uint8 label, float32 probability",
        "TrackedObjectKinematics": (
            "geometry_msgs/PoseWithCovariance pose_with_covariance, "
            "geometry_msgs/TwistWithCovariance twist_with_covariance, "
            "geometry_msgs/AccelWithCovariance acceleration_with_covariance, "
            "uint8 orientation_availability, bool is_stationary"
        ),
        "Shape": "uint8 type, geometry_msgs/Polygon footprint, geometry_msgs/Vector3 dimensions",
    },
}

# A package's former name -> its current name.
RENAMED_PACKAGES = {
    "zed_interfaces": "zed_msgs",
    "yolov8_msgs": "yolo_msgs",
    "autoware_auto_perception_msgs": "autoware_perception_msgs",
}
_MESSAGE_FIELDS |= {
    former_name: dict(_MESSAGE_FIELDS[current_name])
    for former_name, current_name in RENAMED_PACKAGES.items()
}
# This message had another field order before its package was renamed.
_MESSAGE_FIELDS["autoware_auto_perception_msgs"]["TrackedObjectKinematics"] = (
    "geometry_msgs/PoseWithCovariance pose_with_covariance, uint8 orientation_availability, "
    "geometry_msgs/TwistWithCovariance twist_with_covariance, "
    "geometry_msgs/AccelWithCovariance acceleration_with_covariance, bool is_stationary"
)

# "package/msg/Name" -> the text of its .msg file.
MESSAGE_DEFINITIONS = {
    f"{package}/msg/{message_name}": fields.replace(", ", "\n") + "\n"
    for package, messages in _MESSAGE_FIELDS.items()
    for message_name, fields in messages.items()
}
