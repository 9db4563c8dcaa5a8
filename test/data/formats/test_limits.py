"""Small files that would take much memory or time. Each is rejected, under resource limits."""

import io
import json
import zipfile

import numpy as np

from htp_ros.core.skeleton.joints import REST_POSE

READ_SCRIPT = """
import sys
from pathlib import Path
from htp_ros.core.errors import InputError
from htp_ros.data.read import read_recording
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        print(path.name, "gave", len(read_recording(path).tracks))
    except InputError as error:
        print(path.name, str(error).removeprefix(f"{path}: "))
"""
LONG_ID = "x" * 100_000


def make_csv(rows):
    return "t,id,x,y\n" + "".join(f"{time},{name},{time // 59},0\n" for time, name in rows)


def make_ndjson(rows, fps=2.5):
    entries = [{"scene": {"p": 1, "e": 1, "fps": fps}}]
    for frame, name in rows:
        entries.append({"track": {"f": frame, "p": name, "x": frame // 5900 % 9, "y": 0}})
    return "\n".join(map(json.dumps, entries))


def make_mocap_npz(fps):
    file = io.BytesIO()
    np.savez(file, joints=np.array([REST_POSE] * 3), fps=fps)
    return file.getvalue()


def make_npy_header(shape):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


def make_npz(joints_content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("joints.npy", joints_content)
    return file.getvalue()


def make_bvh(children="", frame_count=1):
    root = f"ROOT a\n{{\nCHANNELS 1 Xposition\n{children}}}"
    return f"HIERARCHY\n{root}\nMOTION\nFrames: {frame_count}\nFrame Time: 0.01\n0"


def test_each_file_is_rejected_with_a_short_message_of_its_cause(tmp_path, run_with_rlimits):
    sparse_times = [59 * index + offset for index in range(300) for offset in (0, 0.01)]
    sparse_rows = [(time, time // 59) for time in sparse_times]
    sparse_frame_rows = [(100 * time, name) for time, name in sparse_rows]
    long_id_rows = [*((step / 10, "a") for step in range(10_000)), (0, LONG_ID)]
    # The content and the expected error of each file.
    cases = {
        "sparse.csv": (make_csv(sparse_rows), "times lie too far apart"),
        "sparse.ndjson": (make_ndjson(sparse_frame_rows, 100), "too far apart"),
        "late.csv": (make_csv([(0, "a"), (0.1, "a"), (1e300, "b")]), "cannot be in seconds"),
        "long_id.csv": (make_csv(long_id_rows), "id over 256 characters"),
        "long_id.ndjson": (make_ndjson(long_id_rows), "id over 256 characters"),
        "long_number.csv": (make_csv([(0, "a")]) + "1" * 10**6 + "x,a,0,0", "not a number"),
        "crowd.csv": (make_csv((0, name) for name in range(10_001)), "10001 people at once"),
        "wide.csv": ("t,x,y\n" + "1," * 100_000, "limit is 5000"),
        "ragged.csv": ("t,x,y\n1,2,3" + ",1" * 4000 + "\n1,2,3" * 100_000, "truncated"),
        "quotes.csv": ("t,id,x,y\n" + '"\n' * 5000, "not a table"),
        "deep.ndjson": ("[" * 200_000, "nested too deeply"),
        "deep.json": ("[" * 200_000 + "]" * 200_000, "nested too deeply"),
        "huge_frame.ndjson": (make_ndjson([(10**400, 1)]), "line 2 is corrupt"),
        "huge_shape.npy": (make_npy_header((10**10, 10)), "corrupt or truncated"),
        "huge_shape.npz": (make_npz(make_npy_header((10**9, 22, 3))), "the limit is"),
        "frames.bvh": (make_bvh(frame_count=10**12), "corrupt or truncated"),
        "deep.bvh": (make_bvh("JOINT a\n{\n" * 20_000 + "}\n" * 20_000), "corrupt or truncated"),
    }
    rate_error = "no frame rate; pass --fps"
    for index, fps in enumerate([-2.5, 0, float("nan"), float("inf"), 1e-300]):
        cases[f"fps{index}.ndjson"] = (make_ndjson([(0, 1), (1, 1)], fps), rate_error)
        cases[f"fps{index}.npz"] = (make_mocap_npz(fps), rate_error)
    cases["fps.txt"] = ("# framerate: -10\n0 1 0 0\n1 1 0 0", rate_error)
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    output_lines = run_with_rlimits(READ_SCRIPT, tmp_path).splitlines()
    message_by_name = dict(line.split(" ", 1) for line in output_lines)
    assert message_by_name.keys() == cases.keys()
    for name, (_, expected_error) in cases.items():
        assert expected_error in message_by_name[name]
        assert len(message_by_name[name]) < 300
