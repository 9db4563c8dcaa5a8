"""ROS4HRI as hri_body_detect publishes it: the id list, then body frames, then joint frames."""

import numpy as np
import pytest

from htp_ros.core.recording import Tracks
from htp_ros.core.skeleton.joints import JOINT_NAMES


@pytest.fixture
def transformer(make_transformer, tf_tree):
    tf_tree.send(0, "odom", "camera", (1, 0, 1))
    return make_transformer("hri", tf=tf_tree)


@pytest.fixture
def send_id_list(factory, transformer):
    """`send_id_list(stamp, *ids)` returns the resulting events."""

    def send_ids(stamp, *ids):
        fields = factory.make_fields("hri", dict.fromkeys(ids), stamp, "camera")
        return factory.send(transformer, fields, now=stamp)

    return send_ids


def test_tracks_wait_for_the_body_frame_but_not_for_joint_frames(
    send_id_list, transformer, tf_tree
):
    tf_tree.send(99, "camera", "body_ab", (2, 0, 0))
    tf_tree.send(99, "body_ab", "waist_ab")
    tf_tree.send(0, "waist_ab", "torso_ab", (0, 0, 0.5))
    tf_tree.send(0, "torso_ab", "l_shoulder_ab", (0, 0.2, 0))
    assert send_id_list(100, "ab") == []
    tf_tree.send(100, "camera", "body_ab", (2, 3, 0))
    (tracks,) = transformer.poll(100.01)
    assert (tracks.ids, tracks.positions.tolist()) == (["ab"], [[3, 3, 1]])
    tf_tree.send(100, "body_ab", "waist_ab")
    (skeletons,) = transformer.poll(100.05)
    named_joints = zip(JOINT_NAMES, skeletons.joints[0].tolist(), strict=True)
    visible_joints = {name: joint for name, joint in named_joints if not np.isnan(joint[0])}
    assert visible_joints == {"pelvis": [3, 3, 1], "neck": [3, 3, 1.5], "l_shoulder": [3, 3.2, 1.5]}
    assert skeletons.stamp == 100
    assert transformer.deadline is None
    assert not transformer.rejections.counts


def test_id_without_a_frame_is_nan_and_delays_only_the_first_list(
    send_id_list, transformer, tf_tree
):
    for stamp in (100, 101):
        tf_tree.send(stamp, "camera", "body_ab", (2, 0, 0))
    assert send_id_list(100, "ab", "cd") == []
    events = transformer.poll(100.5) + send_id_list(101, "ab", "cd")
    expected_positions = [[3, 0, 1], [np.nan] * 3]
    np.testing.assert_equal([tracks.positions for tracks in events], [expected_positions] * 2)
    assert "'body_cd'" in transformer.rejections.details["no frame for a listed id"]


def test_body_frame_that_appears_later_is_used_when_tf_always_trails_the_list(
    send_id_list, transformer, tf_tree
):
    events = []
    for stamp in 100 + np.arange(30) / 10:
        events += send_id_list(stamp, "ab")
        if stamp > 101:
            tf_tree.send(stamp, "camera", "body_ab", (2, 0, 0))
        events += transformer.poll(stamp + 0.02)
    assert len(events) == 30
    assert all(isinstance(event, Tracks) for event in events)
    assert np.isfinite([tracks.positions for tracks in events if tracks.stamp > 101.5]).all()


def test_body_with_zero_depth_is_rejected(send_id_list, transformer, tf_tree):
    tf_tree.send(100, "camera", "body_ab")
    assert np.isnan(send_id_list(100, "ab")[0].positions).all()
    assert transformer.rejections.counts == {"zero depth": 1}


def test_empty_list_is_an_empty_scene_and_zero_stamp_is_rejected(send_id_list, transformer):
    assert [tracks.ids for tracks in send_id_list(100)] == [[]]
    assert send_id_list(0, "ab") == []
    assert transformer.rejections.counts == {"zero stamp": 1}
