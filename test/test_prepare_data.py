"""scripts/prepare_data.py, on generated files in the formats of the downloads."""

import csv
import gzip
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from htp_ros.core.occupancy_map import FREE_CELL, OCCUPIED_CELL, UNKNOWN_CELL
from htp_ros.core.skeleton.joints import JOINT_NAMES, PELVIS, REST_POSE
from htp_ros.data.formats.map_yaml import read_map
from htp_ros.data.read import read_recording
from scripts.data_preparation import (
    cli,
    clip_lists,
    corridors,
    crowds,
    fbx,
    mocap,
    navware,
    slam_maps,
    thor,
)

TEST_DIRECTORY = Path(__file__).parent
write_bvh = runpy.run_path(str(TEST_DIRECTORY / "data/formats/test_formats.py"))["write_bvh"]


def prepare_dataset(name, source_directory):
    """Run the script, and return the data directory that it wrote into."""
    cli.main([name, str(source_directory), "--out", str(source_directory / "DIR")])
    return source_directory / "DIR"


def get_position_by_stamp(recording, person_id):
    return {
        round(tracks.stamp, 1): tracks.positions[list(tracks.ids).index(person_id), :2]
        for tracks in recording.tracks
        if person_id in tracks.ids
    }


def is_wall(occupancy_map, x, y):
    return occupancy_map.is_wall(np.array([[x, y]]))[0]


def test_crowds_are_gathered_from_two_repositories(tmp_path):
    raw_directory = tmp_path / "Trajectron-plus-plus/experiments/pedestrians/raw/raw"
    for split, suffix in (("train", "_train"), ("val", "_val"), ("all_data", "")):
        (raw_directory / split).mkdir(parents=True)
        for scene in crowds.CROWD_SCENES:
            (raw_directory / split / f"{scene}{suffix}.txt").write_text(f"{split} of {scene}")
    for scene in ("seq_eth", "seq_hotel"):
        (tmp_path / "OpenTraj/datasets/ETH" / scene).mkdir(parents=True)
        (tmp_path / "OpenTraj/datasets/ETH" / scene / "obsmat.txt").write_text(scene)

    directory = prepare_dataset("crowds", tmp_path) / "crowds"
    assert (directory / "whole/biwi_hotel.txt").read_text() == "all_data of biwi_hotel"
    assert (directory / "val/students003_val.txt").read_text() == "val of students003"
    assert (directory / "seq_eth_obsmat.txt").read_text() == "seq_eth"
    assert len(list(directory.glob("*/*.txt"))) == 24


def make_thor_positions():
    """Return (60, 2) metres on a circle, in which rows 20 to 30 are a straight line."""
    angles = np.arange(60) / 40
    positions = 4 * np.column_stack([np.cos(angles), np.sin(angles)])
    positions[20:31] = np.linspace(positions[20], positions[30], 11)
    return positions


def write_thor_pickles(directory, period):
    """Write every run as one person in two data frames."""
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(1000 * make_thor_positions(), columns=["X", "Y"]).assign(
        Frame=np.arange(3, 63), Time=np.arange(60) * period, Person_ID=7, Description="VISITOR"
    )
    for run in " ".join(thor.RUNS_BY_SPLIT.values()).split():
        name = "EXP{}_RUN_{}_sub_trajs.pkl".format(*run.split("_"))
        pandas.to_pickle([table[:50], table[50:]], directory / name)


def write_floor_plan(path, bottom_row):
    """Write a black image at 1 cm per pixel, with 1 m of white floor above `bottom_row`."""
    pixels = np.zeros((2350, 2300), np.uint8)
    pixels[bottom_row - 100 : bottom_row, 1100:1200] = 255
    Image.fromarray(pixels).convert("RGBA").save(path)
    return path


def test_thor_rows_exclude_interpolated_frames_and_the_smoothing_delay():
    rows = list(thor.select_measured_rows("7", np.arange(3, 63), make_thor_positions()))
    assert [row[0] for row in rows] == [step / 10 for step in (*range(17), *range(34, 60))]
    assert rows[0] == (0.0, "7", 4.0, 0.0)


def test_thor_map_is_unknown_behind_its_walls(tmp_path):
    occupancy_map = thor.read_floor_plan(write_floor_plan(tmp_path / "plan.png", 1350))
    # The floor spans 0 to 1 m in x and y, which is columns 220 to 239 and rows 200 to 219.
    wall_cells = [OCCUPIED_CELL] * 3
    expected_cells = [UNKNOWN_CELL, *wall_cells, *[FREE_CELL] * 20, *wall_cells, UNKNOWN_CELL]
    assert occupancy_map.cells[210, 216:244].tolist() == expected_cells
    assert occupancy_map.cells[196:224, 230].tolist() == expected_cells


def test_thor_at_another_rate_is_rejected(tmp_path):
    write_thor_pickles(tmp_path, 0.4)
    with pytest.raises(SystemExit, match=thor.PYTHOR_COMMIT):
        prepare_dataset("thor", tmp_path)


def test_thor_joins_the_segments_of_a_run_and_has_another_map_for_the_test_split(tmp_path):
    write_thor_pickles(tmp_path, 0.1)
    write_floor_plan(tmp_path / "thor1.png", 1350)
    write_floor_plan(tmp_path / "thor3.png", 950)

    directory = prepare_dataset("thor", tmp_path) / "indoor/thor"
    recording = read_recording(directory / "val/exp2_run5.csv")
    position_by_stamp = get_position_by_stamp(recording, "7")
    assert list(position_by_stamp) == [step / 10 for step in (*range(17), *range(34, 60))]
    assert position_by_stamp[0.0] == pytest.approx((4, 0))
    assert is_wall(recording.map, 0.5, -0.05)
    assert is_wall(read_recording(directory / "test/exp3_run1.csv").map, 0.5, 3.95)


def test_navware_joins_the_files_of_a_scene_and_rotates_the_scenes_of_one_day(tmp_path):
    stamps = [1730817548102506496 + step * 10**8 for step in range(40)]
    single_person_csv = "timestamp,x,y,column,robot_x,robot_y,robot_yaw_rad\n" + "".join(
        f"{stamp},{10 - step / 10},0,3,2,1,0\n" for step, stamp in enumerate(stamps[:20])
    )
    group_csv = "timestamp,robot_x,robot_y,robot_yaw_rad,x1,y1,x2,y2\n" + "".join(
        f"{stamp},2,1,0,{step / 10},4,,\n" for step, stamp in enumerate(stamps[20:])
    )
    selected_directory = tmp_path / "selected_tracks/01_poses"
    selected_directory.mkdir(parents=True)
    for scene in " ".join(navware.SCENES_BY_SPLIT.values()).split():
        (selected_directory / f"track_scene{scene}_col3_from_0_to_1.csv").write_text(
            single_person_csv
        )
        (selected_directory / f"track_scene{scene}_all_from_1_to_2.csv").write_text(group_csv)
    unselected_path = tmp_path / "all_poses/01_poses/track_scene1_col2_from_0_to_1.csv"
    unselected_path.parent.mkdir(parents=True)
    unselected_path.write_text(single_person_csv.replace(",3,", ",2,"))
    wall_points = [{"x": 0.52, "y": -6.02}, {"x": 11.02, "y": 2.02}]
    # Two columns of three cells, with one empty column between them.
    wall_points += [{"x": x, "y": y} for x in (5.02, 5.12) for y in (-2.98, -2.93, -2.88)]
    (tmp_path / "13_occupancy_xy_points.json").write_text(json.dumps(wall_points))

    directory = prepare_dataset("navware", tmp_path) / "indoor/navware/test"
    unrotated = read_recording(directory / "scene01.csv")
    rotated = read_recording(directory / "scene17.csv")
    assert get_position_by_stamp(unrotated, "3")[0.0] == pytest.approx((10, 0))
    assert get_position_by_stamp(unrotated, "1")[2.5] == pytest.approx((0.5, 4))
    assert not get_position_by_stamp(unrotated, "2")
    assert unrotated.tracks[0].robot == pytest.approx((2, 1))
    assert get_position_by_stamp(rotated, "3")[0.0] == pytest.approx((9.936, 1.132))
    assert all(is_wall(unrotated.map, **point) for point in wall_points)
    assert is_wall(unrotated.map, 5.07, -2.93)


def test_edinburgh_pixels_become_metres_with_y_flipped(tmp_path):
    samples = ";".join(f"[{100 + 5 * step} 80 {90 + step}]" for step in range(30))
    samples = "[300 300 90];" + samples  # The later sample of frame 90 replaces this one.
    text = "% Total number of trajectories in file are  1\n\nProperties.R4=[31 90 119];\n"
    text += f" TRACK.R4=[{samples}];\n"
    for day in ("01Jul", "01Aug"):
        (tmp_path / f"tracks.{day}.txt").write_text(text)
    path = prepare_dataset("edinburgh", tmp_path) / "indoor/edinburgh/test/01Aug.csv"
    position_by_stamp = get_position_by_stamp(read_recording(path), "4")
    assert len(position_by_stamp) == 30
    assert position_by_stamp[10.0] == pytest.approx((2.47, 9.88))


def write_corridor_runs(directory):
    """Write every run as one person at 1.6 m/s along -y, from the odd frame 43."""
    (directory / "HERMES/Corridor-1D").mkdir(parents=True)
    text = "".join(f"5 {43 + step} 80 {300 - 10 * step} 175\n" for step in range(40))
    for _, runs in corridors.STRAIGHT_CORRIDORS.values():
        for run in runs.split():
            (directory / f"HERMES/Corridor-1D/{run}.txt").write_text(text)
    corner_path = directory / "reference_tests/data/corner/traj.txt"
    corner_path.parent.mkdir(parents=True)
    text = "".join(f"5\t{43 + step}\t-1.5\t{3 - step / 10}\t1.75\n" for step in range(40))
    corner_path.write_text("#framerate: 16\n# ID\tframe\tX\tY\tZ\n" + text)
    return corner_path


@pytest.mark.parametrize(
    ("relative_path", "x", "wall_xs"),
    [
        ("oneway_180/train/uo-050-180-180.csv", 0.8, (-0.07, 1.82)),
        ("twoway_300/val/boa-300-frei.csv", 0.8, (-0.07, 3.02)),
        ("corner/train/eo-300.csv", -1.5, (-3.02, 0.02)),
    ],
)
def test_corridor_run_is_in_metres_at_8_hz_between_walls(tmp_path, relative_path, x, wall_xs):
    write_corridor_runs(tmp_path)
    recording = read_recording(prepare_dataset("corridors", tmp_path) / "corridors" / relative_path)
    assert [tracks.stamp for tracks in recording.tracks] == pytest.approx(np.arange(20) / 8)
    assert get_position_by_stamp(recording, "5")[1.0] == pytest.approx((x, 1.3))
    assert not is_wall(recording.map, x, 1.3)
    assert all(is_wall(recording.map, wall_x, 1.3) for wall_x in wall_xs)


def test_corrupt_corridor_run_is_named_and_nothing_is_written(tmp_path):
    write_corridor_runs(tmp_path).write_text("5 43 -1.5\n")
    with pytest.raises(SystemExit, match=r"traj\.txt is not a table"):
        prepare_dataset("corridors", tmp_path)
    assert not (tmp_path / "DIR").exists()


def write_laser_logs(directory, beam_count):
    """Write scans from (1, 2) along y, with a wall at 3 m on the right and no return on the left.

    The first of the eight scans also has a person, 1 m away.
    """
    ranges = np.where(np.arange(beam_count) < beam_count // 2, 3.0, 81.9)
    scans = np.tile(ranges, (8, 1))
    scans[0, 40:50] = 1.0
    lines = ["# comment", "ODOM 0 0 0 0 0 0 0 host 0"]
    for scan in scans:
        lines.append(f"FLASER {beam_count} {' '.join(map(str, scan))} 1 2 1.5708 0 0 0 0 host 0")
    for name in slam_maps.MAP_NAMES:
        path = directory / f"{name}-corrected.log.gz"
        path.write_bytes(gzip.compress("\n".join(lines).encode()))
    return path


@pytest.mark.parametrize("beam_count", [180, 181])
def test_slam_map_has_the_walls_that_most_scans_agree_on(tmp_path, beam_count):
    write_laser_logs(tmp_path, beam_count)
    occupancy_map = read_map(prepare_dataset("slam_maps", tmp_path) / "slam_maps/intel/map.yaml")
    distances = np.array([1.0, 2.0, 3.0, 3.5, -0.7])
    points = (1, 2) + distances[:, None] * np.sqrt([0.5, 0.5])
    columns, rows = ((points - occupancy_map.origin[:2]) / occupancy_map.resolution).astype(int).T
    expected_cells = [FREE_CELL, FREE_CELL, OCCUPIED_CELL, UNKNOWN_CELL, UNKNOWN_CELL]
    assert occupancy_map.cells[rows, columns].tolist() == expected_cells


def test_truncated_laser_log_is_named_and_nothing_is_written(tmp_path):
    path = write_laser_logs(tmp_path, 180)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(SystemExit, match=r"intel-corrected\.log\.gz is not a Carmen log"):
        prepare_dataset("slam_maps", tmp_path)
    assert not (tmp_path / "DIR").exists()


def write_cmu_bvh(path):
    """Write `write_bvh`'s walker with the unit and the spine names of CMU's rig."""
    text = write_bvh(path, mocap.CMU_UNIT, prefix="").read_text()
    path.write_text(text.replace("Spine12", "Spine").replace("Spine11", "Spine1"))


def get_joint(joints, name):
    return joints[:, JOINT_NAMES.index(name)]


def read_index(directory):
    with (directory / "index.csv").open() as index_file:
        return [tuple(row.values()) for row in csv.DictReader(index_file)]


@pytest.fixture
def mocap_source(tmp_path, monkeypatch):
    """A directory with two CMU clips, to which the clip lists are reduced."""
    monkeypatch.setattr(clip_lists, "MOCAP_CMU_CLIPS", {("test", "locomotion"): "27:1 9:1"})
    for name in ("27_01", "09_01"):
        write_cmu_bvh(tmp_path / f"{name}.bvh")
    return tmp_path


def test_mocap_clips_go_to_their_split_and_absent_o3de_clips_are_listed(mocap_source, capsys):
    directory = prepare_dataset("mocap", mocap_source) / "mocap"
    assert read_index(directory) == [
        ("test", "cmu_09_01", "cmu_09", "locomotion", "0.3"),
        ("test", "cmu_27_01", "cmu_27", "locomotion", "0.3"),
    ]
    assert "Walk2" in capsys.readouterr().err
    original = read_recording(mocap_source / "27_01.bvh").skeletons[2:]  # from frame 4 at 60 Hz
    converted = read_recording(directory / "test/cmu_27_01.npz").skeletons
    limbs = [index for index, name in enumerate(JOINT_NAMES) if not name.startswith("spine")]
    for frame, (expected, actual) in enumerate(zip(original, converted, strict=True)):
        assert actual.stamp == pytest.approx(frame / 30)
        assert actual.joints[0, limbs] == pytest.approx(expected.joints[0, limbs], abs=1e-3)


def test_restored_thorax_has_the_length_of_the_bone_below_it(mocap_source):
    directory = prepare_dataset("mocap", mocap_source) / "mocap"
    joints = np.load(directory / "test/cmu_09_01.npz")["joints"]
    heights = joints[..., 2] - joints[:, [PELVIS], 2]
    spine0_height, spine1_height = REST_POSE[[11, 12], 2]
    expected_neck_height = spine0_height + (spine0_height - spine1_height)
    assert get_joint(heights, "neck") == pytest.approx(expected_neck_height, abs=1e-3)
    assert get_joint(heights, "spine0") == pytest.approx(0.7 * expected_neck_height, abs=1e-3)


def test_missing_cmu_clip_is_named_and_nothing_is_written(mocap_source):
    (mocap_source / "09_01.bvh").unlink()
    with pytest.raises(SystemExit, match=r"holds no 09_01\.bvh"):
        prepare_dataset("mocap", mocap_source)
    assert not (mocap_source / "DIR").exists()


def test_truncated_clip_is_named(mocap_source):
    path = mocap_source / "09_01.bvh"
    path.write_text(path.read_text()[:-50])
    with pytest.raises(SystemExit, match=r"09_01\.bvh is corrupt or truncated"):
        prepare_dataset("mocap", mocap_source)


def test_o3de_clips_without_assimp_are_rejected(mocap_source, monkeypatch):
    (mocap_source / "Acceleration1.fbx").touch()
    monkeypatch.setenv("PATH", str(mocap_source))
    with pytest.raises(SystemExit, match="apt install assimp-utils"):
        prepare_dataset("mocap", mocap_source)


def test_locomotion_sources_with_different_units_give_the_same_body(tmp_path, monkeypatch):
    monkeypatch.setattr(clip_lists, "LOCOMOTION_CMU_CLIPS", {"val": "70:1"})
    monkeypatch.setattr(clip_lists, "LOCOMOTION_EMM_CLIPS", "snakes")
    (tmp_path / "BVH/emm").mkdir(parents=True)
    write_cmu_bvh(tmp_path / "70_01.bvh")
    write_bvh(tmp_path / "BVH/emm/snakes.txt", metres_per_unit=1.0)
    write_bvh(tmp_path / "BVH/jl_motionMatching_hd.txt", metres_per_unit=0.01)

    directory = prepare_dataset("locomotion", tmp_path) / "locomotion"
    clips = [row[:2] for row in read_index(directory)]
    assert clips == [("train", "upc_emm_snakes"), ("train", "upc_jl_hd"), ("val", "cmu_70_01")]
    for split, name in clips:
        joints = np.load(directory / split / f"{name}.npz")["joints"]
        # The file's forward axis becomes -y, and so its left becomes +x.
        forward, left, up = REST_POSE[JOINT_NAMES.index("l_ankle")]
        ankle_offset = get_joint(joints, "l_ankle")[0] - joints[0, PELVIS]
        assert ankle_offset == pytest.approx((left, -forward, up), abs=2e-3)
        assert 30 * (joints[5, PELVIS] - joints[4, PELVIS]) == pytest.approx((0, -1.2, 0), abs=0.03)


def make_assimp_node(name, translation, children=()):
    matrix = np.eye(4)
    matrix[:3, 3] = translation
    return {"name": name, "transformation": matrix.ravel().tolist(), "children": list(children)}


def make_assimp_channel(name, translation, yaw_angles):
    """Return a channel with a constant `translation`, and a key a tick for each of `yaw_angles`."""
    quaternions = Rotation.from_rotvec(np.outer(yaw_angles, (0, 0, 1))).as_quat()
    rotation_keys = list(enumerate(np.roll(quaternions, 1, axis=1).tolist()))
    return {"name": name, "positionkeys": [[0, translation]], "rotationkeys": rotation_keys}


@pytest.mark.parametrize(
    "channels",
    [
        pytest.param([make_assimp_channel("hip", (0, 0, 5), (0, np.pi / 2))], id="assimp 5.2"),
        pytest.param(
            [
                make_assimp_channel("hip_$AssimpFbx$_Translation", (0, 0, 5), (0,)),
                make_assimp_channel("hip_$AssimpFbx$_Rotation", (0, 0, 0), (0, np.pi / 2)),
            ],
            id="assimp 6",
        ),
    ],
)
def test_fbx_helper_nodes_are_applied_once(channels):
    node = make_assimp_node("hip", (0, 0, 0), [make_assimp_node("knee", (2, 0, 0))])
    node = make_assimp_node("hip_$AssimpFbx$_Rotation", (0, 0, 0), [node])
    node = make_assimp_node("hip_$AssimpFbx$_Translation", (0, 0, 5), [node])
    scene = {
        "rootnode": make_assimp_node("root", (1, 0, 0), [node]),
        "animations": [{"tickspersecond": 1, "duration": 1, "channels": channels}],
    }
    knee_positions = fbx.compute_node_poses(scene, frame_rate=2)["knee"].positions
    expected_positions = np.array([(3, 0, 5), (1 + 2**0.5, 2**0.5, 5), (1, 2, 5)])
    assert knee_positions == pytest.approx(expected_positions)


def list_clips(directory):
    """Return the split and the name without its source's prefix of each clip in `directory`."""
    return {(path.parent.name, path.stem.partition("_")[2]) for path in directory.glob("*/*.npz")}


def test_listed_mocap_clips_equal_those_of_the_training_data(data_directory):
    listed_clips = set()
    for (split, _), clip_list in clip_lists.MOCAP_CMU_CLIPS.items():
        listed_clips |= {(split, name) for name in clip_lists.expand_cmu_names(clip_list)}
    for (split, _), clip_list in clip_lists.MOCAP_O3DE_CLIPS.items():
        listed_clips |= {(split, name) for name in clip_list.split()}
    assert listed_clips == list_clips(data_directory / "mocap")


def test_listed_locomotion_clips_are_in_the_training_data(data_directory):
    listed_clips = {("train", f"emm_{name}") for name in clip_lists.LOCOMOTION_EMM_CLIPS.split()}
    for split, clip_list in clip_lists.LOCOMOTION_CMU_CLIPS.items():
        listed_clips |= {(split, name) for name in clip_lists.expand_cmu_names(clip_list)}
    assert listed_clips <= list_clips(data_directory / "locomotion")


def test_script_runs_from_another_directory(tmp_path):
    script_path = TEST_DIRECTORY.parent / "scripts/prepare_data.py"
    command = [sys.executable, script_path, "corridors", ".", "--out", "DIR"]
    write_corridor_runs(tmp_path)
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "DIR/corridors/corner/train/map.png").exists()


@pytest.mark.parametrize("name", cli.DATASETS)
def test_directory_without_the_download_is_rejected_and_nothing_is_written(tmp_path, name):
    with pytest.raises(SystemExit, match="holds no"):
        prepare_dataset(name, tmp_path)
    assert not list(tmp_path.iterdir())
