"""TrajNet++, motion capture as .npz and BVH, and the search for inputs in directories."""

import json
import re

import numpy as np
import pytest

from htp_ros.core.errors import InputError
from htp_ros.core.skeleton.joints import BONES, MIRRORED_JOINT_INDICES, PELVIS, REST_POSE
from htp_ros.core.skeleton.layouts import LAYOUTS
from htp_ros.data.read import ReadOptions, find_inputs, read_recording, read_recordings
from htp_ros.data.synthetic.gait import generate_walking_skeleton

WALK_PATH = np.arange(300)[:, None] * (0.03, 0.02)
WALK_JOINTS = generate_walking_skeleton(WALK_PATH, 30, np.random.default_rng(0))  # at 30 Hz
TRAJNET_JOINTS = WALK_JOINTS[::12]  # at 2.5 Hz
BVH_FRAME_TIME_LINE = "Frame Time: 0.016667\n"
BVH_POSITION_CHANNELS = "CHANNELS 6 Xposition Yposition Zposition"


def get_joints(recording):
    return np.concatenate([skeletons.joints for skeletons in recording.skeletons])


def get_stamps(recording):
    return [tracks.stamp for tracks in recording.tracks]


def write_ndjson(path, positions, joints=None):
    """Write one scene of person 7, with blank lines, and with its first three lines repeated."""
    entries = [{"scene": {"id": 0, "p": 7, "s": 0, "e": 240}}]
    for index, (x, y) in enumerate(positions):
        row = {"f": 12 * index, "p": 7, "x": x, "y": y}
        for joint, point in enumerate(() if joints is None else joints[index]):
            row |= {f"{axis}{joint}": value for axis, value in zip("xyz", point, strict=True)}
        entries.append({"track": row})
    path.write_text("".join(json.dumps(entry) + "\n\n" for entry in entries + entries[:3]))
    return path


def write_bvh(path, metres_per_unit=0.01, prefix="mixamorig:"):
    """Write the rest pose moving along +x at 1.2 m/s and 60 Hz, stored with y up and z ahead."""
    names = {1: "Head", 2: "Neck", 15: "Hips"} | {joint: f"Spine{joint}" for joint in range(11, 15)}
    for side, first_arm_joint, first_leg_joint in (("Right", 3, 16), ("Left", 7, 19)):
        for joint, name in enumerate(["Shoulder", "Arm", "ForeArm", "Hand"], first_arm_joint):
            names[joint] = side + name
        for joint, name in enumerate(["UpLeg", "Leg", "Foot"], first_leg_joint):
            names[joint] = side + name

    def format_node(joint, parent):
        offset_values = (REST_POSE[joint] - REST_POSE[parent])[[1, 2, 0]] / metres_per_unit
        offset = "OFFSET {} {} {}".format(*offset_values)
        if joint == 0:
            return f"End Site\n{{\n{offset}\n}}"
        keyword = "ROOT" if joint == PELVIS else "JOINT"
        channels = BVH_POSITION_CHANNELS if joint == PELVIS else "CHANNELS 3"
        channels += " Zrotation Yrotation Xrotation"
        children = [format_node(child, joint) for start, child in BONES if start == joint]
        body = "\n".join(children or ["End Site\n{\nOFFSET 0 1 0\n}"])
        return f"{keyword} {prefix}{names[joint]}\n{{\n{offset}\n{channels}\n{body}\n}}"

    frames = "".join(
        f"0 {0.92 / metres_per_unit} {0.02 * frame / metres_per_unit}{' 0' * 63}\n"
        for frame in range(20)
    )
    hierarchy = format_node(PELVIS, PELVIS)
    path.write_text(f"HIERARCHY\n{hierarchy}\nMOTION\nFrames: 20\n{BVH_FRAME_TIME_LINE}{frames}")
    return path


def test_trajnet_scenes_list_their_primary_people(tmp_path):
    recording = read_recording(write_ndjson(tmp_path / "a.ndjson", TRAJNET_JOINTS[:, PELVIS, :2]))
    assert recording.primaries == [("7", 8.0)]
    assert get_stamps(recording) == pytest.approx(0.4 * np.arange(25))
    assert [tracks.ids for tracks in recording.tracks] == [["7"]] * 25


@pytest.mark.parametrize("is_root_relative", [False, True])
@pytest.mark.parametrize(
    "axis_order, signs", [([0, 1, 2], 1), ([0, 1, 2], (1, 1, -1)), ([0, 2, 1], (1, -1, 1))]
)
def test_trajnet_joints_are_upright_and_on_their_track(
    tmp_path, is_root_relative, axis_order, signs
):
    origins = is_root_relative * TRAJNET_JOINTS[:, [PELVIS]]
    stored_joints = (TRAJNET_JOINTS - origins)[..., axis_order] * signs
    path = write_ndjson(tmp_path / "a.ndjson", TRAJNET_JOINTS[:, PELVIS, :2], stored_joints)
    tolerance = 0.06 if is_root_relative else 0.01
    assert get_joints(read_recording(path)) == pytest.approx(TRAJNET_JOINTS, abs=tolerance)


def test_trajnet_joints_in_a_left_handed_frame_have_their_sides_swapped(tmp_path):
    stored_joints = TRAJNET_JOINTS * (1, -1, -1)
    path = write_ndjson(tmp_path / "a.ndjson", stored_joints[:, PELVIS, :2], stored_joints)
    expected = TRAJNET_JOINTS[:, MIRRORED_JOINT_INDICES] * (1, -1, 1)
    assert get_joints(read_recording(path)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("layout", ["jta22", "coco17"])
def test_mocap_track_is_the_pelvis(tmp_path, layout):
    stored_joints = LAYOUTS[layout].from_model(WALK_JOINTS)
    np.savez(tmp_path / "a.npz", joints=stored_joints, fps=30, layout=layout)
    recording = read_recording(tmp_path / "a.npz")
    positions = np.concatenate([tracks.positions for tracks in recording.tracks])
    assert positions == pytest.approx(WALK_JOINTS[:, PELVIS])
    assert recording.tracks[-1].stamp == pytest.approx(299 / 30)
    assert np.array_equal(get_joints(recording)[:, 18], WALK_JOINTS[:, 18])


@pytest.mark.parametrize(
    "arrays, expected_error",
    [
        ({"joints": WALK_JOINTS}, "frame rate is unknown"),
        ({"joints": WALK_JOINTS[:, :17], "fps": 30}, r"needs \(frames, 22, 3\)"),
        ({"joints": WALK_JOINTS * 100, "fps": 30}, "cannot be in metres"),
        ({"joints": WALK_JOINTS[..., [0, 2, 1]], "fps": 30}, "must have z up"),
        ({"poses": WALK_JOINTS}, "no array named joints"),
    ],
)
def test_invalid_mocap_error_names_the_cause(tmp_path, arrays, expected_error):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=expected_error):
        read_recording(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "metres_per_unit, scale", [(0.01, None), (1, None), (0.0254, None), (0.1, 0.1)]
)
def test_bvh_is_read_in_metres_with_z_up_at_30_hz(tmp_path, metres_per_unit, scale):
    path = write_bvh(tmp_path / "A.BVH", metres_per_unit)
    recording = read_recording(path, ReadOptions(scale=scale))
    assert get_stamps(recording) == pytest.approx(np.arange(10) / 30)
    joints = REST_POSE + np.array([[0.04 * frame, 0, 0.92] for frame in range(10)])[:, None]
    expected = joints[..., [1, 0, 2]] * (1, -1, 1)
    rig_joints = [0, 1, 2, 4, 5, 6, 8, 9, 10, *range(15, 22)]  # The others are interpolated.
    assert get_joints(recording)[:, rig_joints] == pytest.approx(expected[:, rig_joints], abs=1e-4)


@pytest.mark.parametrize(
    "name_format, limb_names",
    [
        ("{side}{limb}", "Collar Shoulder Elbow Wrist Hip Knee Ankle"),
        ("{limb}_{side[0]}", "clavicle upperarm lowerarm hand thigh calf foot"),
    ],
)
def test_bvh_with_other_joint_names_gives_the_same_joints(tmp_path, name_format, limb_names):
    path = write_bvh(tmp_path / "a.bvh")
    expected = get_joints(read_recording(path))
    text = path.read_text()
    mixamo_names = ["Shoulder", "Arm", "ForeArm", "Hand", "UpLeg", "Leg", "Foot"]
    for side in ("Left", "Right"):
        for mixamo_name, limb in zip(mixamo_names, limb_names.split(), strict=True):
            new_name = name_format.format(side=side, limb=limb)
            text = text.replace(f"mixamorig:{side}{mixamo_name}\n", f"{new_name}\n")
    path.write_text(text)
    assert np.array_equal(get_joints(read_recording(path)), expected)


@pytest.mark.parametrize("channels_include_offset", [True, False])
@pytest.mark.parametrize("has_static_root", [True, False])
def test_bvh_with_six_channels_on_every_joint_gives_the_same_joints(
    tmp_path, channels_include_offset, has_static_root
):
    path = write_bvh(tmp_path / "a.bvh")

    def read_joints(hierarchy, motion):
        path.write_text(hierarchy + BVH_FRAME_TIME_LINE + " ".join(map(str, motion.ravel())))
        return get_joints(read_recording(path))

    hierarchy, motion_text = path.read_text().split(BVH_FRAME_TIME_LINE)
    motion = np.loadtxt(motion_text.splitlines())
    motion[:, 3:] = np.random.default_rng(0).uniform(-5, 5, 63)
    expected = read_joints(hierarchy, motion)

    offset_lines = re.findall(r"OFFSET (.*)\nCHANNELS", hierarchy)
    offsets = np.array([line.split() for line in offset_lines], float)
    translations = np.tile(offsets * channels_include_offset, (20, 1, 1))
    translations[:, 0] = motion[:, :3]
    motion = np.dstack([translations, motion[:, 3:].reshape(20, -1, 3)]).reshape(20, -1)
    hierarchy = hierarchy.replace("CHANNELS 3", BVH_POSITION_CHANNELS)
    if has_static_root:  # As game engines export it, with the translation on the hips.
        root_channels = f"{BVH_POSITION_CHANNELS} Zrotation Yrotation Xrotation"
        root = f"ROOT Reference\n{{\nOFFSET 0 0 0\n{root_channels}\nJOINT"
        hierarchy = hierarchy.replace("ROOT", root).replace("MOTION", "}\nMOTION")
        motion = np.hstack([np.zeros((20, 6)), motion])
    assert read_joints(hierarchy, motion) == pytest.approx(expected)


def test_bvh_error_names_an_unknown_unit_or_rig(tmp_path):
    with pytest.raises(InputError, match="pass --scale"):
        read_recording(write_bvh(tmp_path / "a.bvh", metres_per_unit=0.1))
    with pytest.raises(InputError, match="no joint for the right shoulder"):
        read_recording(write_bvh(tmp_path / "a.bvh", prefix="Unknown"))


@pytest.mark.parametrize("clip", ["cmu_12_02", "cmu_27_01"])
def test_real_bvh_equals_the_npz_of_the_same_clip(data_directory, clip):
    joints = get_joints(read_recording(data_directory / f"formats/{clip}.bvh"))
    errors = np.abs(joints - np.load(data_directory / f"mocap/test/{clip}.npz")["joints"])
    assert errors.max() < 0.04
    assert np.delete(errors, range(11, 15), axis=1).max() < 0.003


@pytest.mark.parametrize(
    "joints, expected",
    [
        (WALK_JOINTS, False),
        (WALK_JOINTS - WALK_JOINTS[:, [PELVIS]] * (1, 1, 0), True),
        (WALK_JOINTS[[0] * 60], False),
    ],
)
def test_walk_without_root_motion_is_marked_in_place(tmp_path, caplog, joints, expected):
    np.savez(tmp_path / "a.npz", joints=joints, fps=30)
    assert read_recording(tmp_path / "a.npz").is_in_place == expected
    assert ("has no root motion" in caplog.text) == expected


def test_real_bvh_without_root_motion_is_marked_in_place(data_directory, tmp_path):
    original_path = data_directory / "formats/cmu_12_02.bvh"
    header, motion_text = re.split(r"(?<=Frame Time: \.0083333)", original_path.read_text())
    motion = np.loadtxt(motion_text.splitlines())
    motion[:, [0, 2]] = 0
    np.savetxt(tmp_path / "a.bvh", motion, header=header, comments="")
    assert read_recording(tmp_path / "a.bvh").is_in_place
    assert not read_recording(original_path).is_in_place


@pytest.mark.parametrize("name", ["a.ndjson", "a.bvh", "a.npz", "a.npy", "a.csv"])
def test_randomly_corrupted_file_gives_finite_tracks_or_a_one_line_error(tmp_path, name):
    write_ndjson(tmp_path / "a.ndjson", TRAJNET_JOINTS[:5, PELVIS, :2])
    write_bvh(tmp_path / "a.bvh")
    np.savez_compressed(tmp_path / "a.npz", joints=WALK_JOINTS[:4], fps=30)
    np.save(tmp_path / "a.npy", np.zeros((2, 10)))
    rows = (f'2026-03-05 12:00:0{second}Z,"a",{second}.5,2\n' for second in range(5))
    (tmp_path / "a.csv").write_text("# 10 fps\ntime,id,x (m),y\n" + "".join(rows))
    path = tmp_path / name
    original = path.read_bytes()
    rng = np.random.default_rng(0)
    error_count = 0
    for _ in range(60):
        offset = rng.integers(len(original))
        patch = rng.choice(["", "\n", '"', ",", "-", "{", "}", "nan", "1e999", "\0", "9" * 30])
        path.write_bytes(original[:offset] + patch.encode() + original[offset + rng.integers(9) :])
        try:
            recording = read_recording(path)
        except InputError as error:
            error_count += 1
            assert "\n" not in str(error)
        else:
            assert np.isfinite(get_stamps(recording)).all()
            assert all(np.isfinite(tracks.positions).all() for tracks in recording.tracks)
    assert error_count


@pytest.mark.parametrize("name", ["a.ndjson", "a.bvh", "a.npz", "a.npy"])
@pytest.mark.parametrize("kept_fraction", [0.0, 0.13, 0.5, 0.97])
def test_truncated_file_gives_a_one_line_error(tmp_path, name, kept_fraction):
    write_ndjson(tmp_path / "a.ndjson", TRAJNET_JOINTS[:, PELVIS, :2], TRAJNET_JOINTS)
    write_bvh(tmp_path / "a.bvh")
    np.savez(tmp_path / "a.npz", joints=WALK_JOINTS, fps=30)
    np.save(tmp_path / "a.npy", np.zeros((100, 10)))
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(InputError, match=f"{name}: ") as error:
        read_recording(tmp_path / name)
    assert "\n" not in str(error.value)


def test_directory_gives_each_recording_once_under_a_unique_name(tmp_path, caplog):
    table_names = ["train/a.txt", "val/a.txt", "val/a.csv", "val/b.TXT"]
    text_by_name = dict.fromkeys(table_names, "0 1 0.0 0.0\n10 1 0.5 0.0\n")
    text_by_name |= {"LICENSE.txt": "Free for all uses.", "report.json": "{}", "val/._b.txt": "\0"}
    for name, text in text_by_name.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "val/cycle").symlink_to(tmp_path)
    names = [recording.name for recording in read_recordings([tmp_path, tmp_path / "val/b.TXT"])]
    assert names == ["train/a", "val/a.csv", "val/a.txt", "b"]
    assert [message.split()[0] for message in caplog.messages] == ["skipped"] * 2


def test_input_without_a_recording_is_an_error(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        find_inputs([tmp_path / "absent"])
    with pytest.raises(InputError, match="holds no bag"):
        find_inputs([tmp_path])
    (tmp_path / "notes.txt").write_text("nothing")
    with pytest.raises(InputError, match="no recording in"):
        read_recording(tmp_path)
    (tmp_path / "old.bag").write_text("#ROSBAG V2.0")
    with pytest.raises(InputError, match="ROS 1 bag"):
        read_recording(tmp_path / "old.bag")
