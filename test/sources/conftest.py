"""Messages of every source, filled as their producers fill them and passed through real CDR."""

import math
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from rosbags.interfaces import Nodetype
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from htp_ros.core.skeleton.joints import REST_POSE
from htp_ros.core.skeleton.layouts import LAYOUTS
from htp_ros.data.bags.transforms import BagTransforms
from htp_ros.sources.adapters import SOURCES
from htp_ros.sources.input_transformer import InputTransformer
from htp_ros.sources.message_definitions import MESSAGE_DEFINITIONS
from htp_ros.sources.settings import InputSettings

MSG_DIRECTORY = Path(__file__).parents[2] / "msg"


class MessageFactory:
    """Builds messages with `rosbags`, without ROS.

    `fields` is always a nested dict of the fields that are set; the others are zero or empty.
    """

    def __init__(self):
        definitions = dict(MESSAGE_DEFINITIONS)
        for path in MSG_DIRECTORY.glob("*.msg"):
            definitions[f"htp_ros/msg/{path.stem}"] = path.read_text()
        types = {}
        for message_type, definition in definitions.items():
            types |= get_types_from_msg(definition, message_type)
        self.store = get_typestore(Stores.ROS2_HUMBLE)
        self.store.register(types)

    def serialize(self, message_type, fields):
        """Return the CDR bytes of a `message_type` with `fields`."""
        message = self._build_value((Nodetype.NAME, message_type), fields)
        return bytes(self.store.serialize_cdr(message, message_type))

    def make_message(self, message_type, fields):
        """Return a `message_type` with `fields`, after a round trip through CDR."""
        return self.store.deserialize_cdr(self.serialize(message_type, fields), message_type)

    def send(self, transformer, fields, now=0.0, topic=0, **options):
        """Pass a message to `transformer.topics[topic]`, and return the resulting events."""
        source_topic = transformer.topics[topic]
        message = self.make_message(source_topic.message_type, fields)
        return transformer.add_message(source_topic, message, now, **options)

    def make_fields(self, source, people, stamp=100.0, frame="odom"):
        """Return the fields of a message of `source`. `people` maps integer ids to pelvises."""
        header = self.make_header(stamp, frame)
        make_entry = getattr(self, f"_make_{source}_entry")
        entries = [make_entry(person_id, pelvis, header) for person_id, pelvis in people.items()]
        if source == "kinect":
            return {"markers": [marker for body_markers in entries for marker in body_markers]}
        # In every other message type, the list of people is the last field.
        _constants, field_definitions = self.store.fielddefs[SOURCES[source][0].message_type]
        list_field_name, _ = field_definitions[-1]
        fields = {"header": header, list_field_name: entries}
        if source == "yolo":
            fields["header"] = self.make_header(stamp, "image")
        if source == "skeletons":
            fields["layout"] = "jta22"
        return fields

    def make_tf_fields(self, stamp, parent, child, at=(0, 0, 0), yaw=0.0):
        """Return the fields of a `TFMessage` that puts `child` at the position `at` in `parent`."""
        rotation = {"z": math.sin(yaw / 2), "w": math.cos(yaw / 2)}
        transform = {"translation": self.make_point(at), "rotation": rotation}
        header = self.make_header(stamp, parent)
        return {"transforms": [{"header": header, "child_frame_id": child, "transform": transform}]}

    @staticmethod
    def make_header(stamp=100.0, frame="odom"):
        sec, nanosec = divmod(round(stamp * 1e9), 10**9)
        return {"stamp": {"sec": sec, "nanosec": nanosec}, "frame_id": frame}

    @staticmethod
    def make_point(xyz):
        return dict(zip("xyz", map(float, xyz), strict=True))

    @staticmethod
    def make_body(layout, pelvis):
        """Return (J, 3) joints of a standing person. Those the model lacks are put at the head."""
        joints = LAYOUTS[layout].from_model(REST_POSE)
        is_missing = np.isnan(joints[:, 0])
        joints[is_missing] = np.linspace((0, 0.01, 0.65), (0.05, 0.01, 0.65), is_missing.sum())
        return joints + pelvis

    @staticmethod
    def get_expected_id(source, person_id):
        """Return the id that the adapter of `source` gives to the integer `person_id`."""
        return {"pose_array": "", "autoware": f"{person_id:032x}"}.get(source, str(person_id))

    def _build_value(self, type_description, value):
        """Convert `value`, or a default if it is None, to a `rosbags` field's type."""
        node_type, type_detail = type_description
        if node_type == Nodetype.BASE:
            default = "" if type_detail[0] == "string" else 0
            return default if value is None else value
        if node_type == Nodetype.NAME:
            fields = value or {}
            field_types = dict(self.store.fielddefs[type_detail][1])
            assert set(fields) <= set(field_types)
            field_values = {
                name: self._build_value(field_type, fields.get(name))
                for name, field_type in field_types.items()
            }
            return self.store.types[type_detail](**field_values)
        element_type, array_size = type_detail
        elements = [] if value is None else list(value)
        if node_type == Nodetype.ARRAY:
            elements += [None] * (array_size - len(elements))
        elements = [self._build_value(element_type, element) for element in elements]
        element_node_type, element_detail = element_type
        is_numeric = element_node_type == Nodetype.BASE and element_detail[0] != "string"
        return np.array(elements, element_detail[0]) if is_numeric else elements

    def _make_htp_entry(self, person_id, pelvis, header):
        return {"id": str(person_id), "position": self.make_point(pelvis), "observed": True}

    def _make_skeletons_entry(self, person_id, pelvis, header):
        return {"id": str(person_id), "xyz": self.make_body("jta22", pelvis).ravel()}

    def _make_zed_entry(self, person_id, pelvis, header):
        keypoints = [{"kp": joint} for joint in self.make_body("body38", pelvis)]
        return {
            "label": f"Body_{person_id}",
            "label_id": person_id,
            "position": pelvis,
            "tracking_available": True,
            "tracking_state": 1,
            "skeleton_available": True,
            "body_format": 2,
            "skeleton_3d": {"keypoints": keypoints},
        }

    def _make_yolo_entry(self, person_id, pelvis, header):
        frame = header["frame_id"]
        keypoints = [
            {"id": joint_id, "point": self.make_point(joint), "score": 0.9}
            for joint_id, joint in enumerate(self.make_body("coco17", pelvis), start=1)
        ]
        return {
            "class_name": "person",
            "id": str(person_id),
            "bbox3d": {"center": {"position": self.make_point(pelvis)}, "frame_id": frame},
            "keypoints3d": {"data": keypoints, "frame_id": frame},
        }

    def _make_vision_msgs_entry(self, person_id, pelvis, header):
        return {
            "id": str(person_id),
            "results": [{"hypothesis": {"class_id": "Pedestrian", "score": 0.8}}],
            "bbox": {"center": {"position": self.make_point(pelvis)}},
        }

    def _make_people_msgs_entry(self, person_id, pelvis, header):
        return {"name": str(person_id), "position": self.make_point(pelvis)}

    def _make_pose_array_entry(self, person_id, pelvis, header):
        return {"position": self.make_point(pelvis)}

    def _make_hri_entry(self, person_id, pelvis, header):
        return str(person_id)

    def _make_autoware_entry(self, person_id, pelvis, header):
        pose = {"position": self.make_point(pelvis)}
        return {
            "object_id": {"uuid": person_id.to_bytes(16, "big")},
            "classification": [{"label": 7, "probability": 0.8}],
            "kinematics": {"pose_with_covariance": {"pose": pose}},
        }

    def _make_kinect_entry(self, person_id, pelvis, header):
        return [
            {
                "header": header,
                "id": 100 * person_id + joint_index,
                "pose": {"position": self.make_point(joint)},
            }
            for joint_index, joint in enumerate(self.make_body("kinect32", pelvis))
        ]


@pytest.fixture(scope="session")
def factory():
    return MessageFactory()


@pytest.fixture
def make_transformer():
    """`make_transformer(source, lookup, tf, sensors, **settings)` returns an `InputTransformer`.

    Its transforms come from the tree `tf`, or else from `lookup(frame, stamp_ns)`, which returns
    the (4, 4) pose of a frame in odom.
    """

    def make_transformer(
        source="htp", lookup=lambda frame, stamp_ns: None, tf=None, sensors=None, **settings
    ):
        transforms = tf or SimpleNamespace(
            lookup=lambda target, frame, stamp_ns: lookup(frame, stamp_ns),
            get_parent=lambda frame: None,
        )
        return InputTransformer(InputSettings(source=source, **settings), transforms, sensors)

    return make_transformer


@pytest.fixture
def tf_tree(factory):
    """A `BagTransforms` with `send(stamp, parent, child, at, yaw)`. A stamp of 0 means static."""
    tree = BagTransforms()

    def send_transform(stamp, *link, **pose):
        fields = factory.make_tf_fields(stamp, *link, **pose)
        tree.add(factory.make_message("tf2_msgs/msg/TFMessage", fields), stamp == 0)

    tree.send = send_transform
    return tree


@pytest.fixture
def write_test_bag(factory, tmp_path):
    """`write_test_bag([(receive_time, topic, message_type, fields), ...])` returns a bag's path.

    With `definitions=False`, the bag embeds no message definitions, as on Humble.
    """
    bag_path = tmp_path / "bag"

    def write_entries(entries, definitions=True):
        with Writer(bag_path, version=8) as writer:
            connections = {}
            for receive_time, topic, message_type, fields in entries:
                if topic not in connections:
                    connections[topic] = writer.add_connection(
                        topic, message_type, typestore=factory.store
                    )
                data = factory.serialize(message_type, fields)
                writer.write(connections[topic], round(receive_time * 1e9), data)
        if not definitions:
            with closing(sqlite3.connect(bag_path / "bag.db3")) as database:
                database.executescript(
                    "DROP TABLE message_definitions; UPDATE schema SET schema_version = 3"
                )
        return bag_path

    return write_entries
