"""The two motion capture sets: mocap/ (CMU and O3DE) and locomotion/ (CMU and UPC)."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Floats

from . import clip_lists
from .clip_lists import expand_cmu_names
from .files import find_file
from .rigs import FRAME_RATE, read_bvh_joints, read_o3de_joints

CMU_UNIT = 0.0254 / 0.45  # metres
CMU_FIRST_FRAME = 1  # Frame 0 is a T-pose that the BVH conversion added.
SHORT_TORSO_FIRST_FRAME = 4
UPC_FIRST_FRAME = 2
JOINT_RESOLUTION = 2**-10  # metres; a power of two, so that the files compress well


class Clip(NamedTuple):
    """One output file, and its row of index.csv."""

    split: str
    name: str
    subject: str
    activity: str
    joints: Floats  # (F, 22, 3) metres


def prepare_mocap(source_directory: Path, output_directory: Path) -> None:
    """Write the clips of mocap/. O3DE's are optional as a whole, since they need assimp."""
    _write_clips(_read_mocap_clips(source_directory), output_directory)


def prepare_locomotion(source_directory: Path, output_directory: Path) -> None:
    """Write the clips of locomotion/."""
    _write_clips(_read_locomotion_clips(source_directory), output_directory)


def _read_mocap_clips(source_directory: Path) -> Iterator[Clip]:
    short_torso_names = set(expand_cmu_names(clip_lists.MOCAP_SHORT_TORSO_CLIPS))
    for (split, activity), clip_list in clip_lists.MOCAP_CMU_CLIPS.items():
        for name in expand_cmu_names(clip_list):
            path = find_file(source_directory, f"{name}.bvh")
            if name in short_torso_names:
                joints = read_bvh_joints(path, CMU_UNIT, SHORT_TORSO_FIRST_FRAME, ("Spine",))
            else:
                joints = read_bvh_joints(
                    path, CMU_UNIT, CMU_FIRST_FRAME, ("Spine", "Spine1"), restore_thorax=True
                )
            yield Clip(split, f"cmu_{name}", _get_cmu_subject(name), activity, joints)

    o3de_names = " ".join(clip_lists.MOCAP_O3DE_CLIPS.values()).split()
    if not any(path.stem in o3de_names for path in source_directory.rglob("*.fbx")):
        print(f"not found as .fbx, and skipped: {' '.join(o3de_names)}", file=sys.stderr)
        return
    for (split, activity), clip_list in clip_lists.MOCAP_O3DE_CLIPS.items():
        for name in clip_list.split():
            joints = read_o3de_joints(find_file(source_directory, f"{name}.fbx"))
            yield Clip(split, f"o3de_{name}", "o3de_rin", activity, joints)


def _read_locomotion_clips(source_directory: Path) -> Iterator[Clip]:
    for split, clip_list in clip_lists.LOCOMOTION_CMU_CLIPS.items():
        for name in expand_cmu_names(clip_list):
            path = find_file(source_directory, f"{name}.bvh")
            joints = read_bvh_joints(path, CMU_UNIT, CMU_FIRST_FRAME)
            yield Clip(split, f"cmu_{name}", _get_cmu_subject(name), "locomotion", joints)

    # UPC's repositories are Unity projects, in which BVH files have the suffix .txt.
    for name in clip_lists.LOCOMOTION_EMM_CLIPS.split():
        path = find_file(source_directory, f"BVH/emm/{name}.txt")
        joints = read_bvh_joints(path, metres_per_unit=1.0, first_frame=UPC_FIRST_FRAME)
        yield Clip("train", f"upc_emm_{name}", "upc", "locomotion", joints)
    path = find_file(source_directory, "BVH/jl_motionMatching_hd.txt")
    joints = read_bvh_joints(path, metres_per_unit=0.01, first_frame=UPC_FIRST_FRAME)
    yield Clip("train", "upc_jl_hd", "upc", "locomotion", joints)


def _get_cmu_subject(clip_name: str) -> str:
    """Return the subject of `clip_name`: cmu_02 for 02_01."""
    return "cmu_" + clip_name.partition("_")[0]


def _write_clips(clips: Iterable[Clip], output_directory: Path) -> None:
    """Write `clips` as SPLIT/NAME.npz, and list them in index.csv."""
    index_lines = []
    for clip in clips:
        (output_directory / clip.split).mkdir(parents=True, exist_ok=True)
        rounded_joints = np.round(clip.joints / JOINT_RESOLUTION) * JOINT_RESOLUTION
        np.savez_compressed(
            output_directory / clip.split / f"{clip.name}.npz",
            joints=rounded_joints.astype(np.float32),
            fps=np.float32(FRAME_RATE),
            layout="jta22",
        )
        duration = len(clip.joints) / FRAME_RATE
        index_lines.append(
            f"{clip.split},{clip.name},{clip.subject},{clip.activity},{duration:.1f}\n"
        )
    index_text = "split,clip,subject,activity,seconds\n" + "".join(sorted(index_lines))
    (output_directory / "index.csv").write_text(index_text, "utf-8")
