"""Tables of positions: separators, units, rates and errors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htp_ros.core.errors import InputError
from htp_ros.data.read import ReadOptions, read_recording

# Frame at 25 Hz, id, x and y. Frames 30 and 40 have no people.
ROWS = [
    (frame, person, -1.25 + frame / 20, 2.5 * person)
    for frame in (0, 10, 20, 50, 60)
    for person in (1, 2)
]
EXPECTED_MESSAGES = [
    (frame / 25, [(str(person), x, y) for row_frame, person, x, y in ROWS if row_frame == frame])
    for frame in range(0, 70, 10)
]


@pytest.fixture(scope="module")
def read_messages(tmp_path_factory):
    """Read text as a table, and return each message as (stamp, [(id, x, y), ...])."""
    path = tmp_path_factory.mktemp("tables") / "scene.csv"

    def read_text(text, **options):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        messages = []
        for tracks in read_recording(path, ReadOptions(**options)).tracks:
            people = list(zip(tracks.ids, *tracks.positions.round(6).T, strict=True))
            messages.append((round(tracks.stamp, 6), people))
        return messages

    return read_text


def format_csv(header, get_cells=lambda *row: row):
    """Return `header` and a line of `get_cells(frame, person, x, y)` for each of ROWS."""
    return "\n".join([header, *(",".join(map(str, get_cells(*row))) for row in ROWS)])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    separator=st.sampled_from(["\t", ",", ", ", ";", " ", "   ", "|", " \t"]),
    has_decimal_comma=st.booleans(),
    number_format=st.sampled_from(["{}", "{:.2f}", "{:.7e}", '"{}"']),
    is_in_seconds=st.booleans(),
    header_case=st.sampled_from([None, str.lower, str.upper, str.title]),
    title=st.sampled_from(["", "Hall B, 12 May 2024\n", "# a comment\n\n", "Tracks;;;\n"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    byte_order_mark=st.sampled_from(["", "\ufeff"]),
    has_trailing_separator=st.booleans(),
    rows=st.permutations(ROWS),
)
def test_result_does_not_depend_on_the_formatting(
    read_messages,
    separator,
    has_decimal_comma,
    number_format,
    is_in_seconds,
    header_case,
    title,
    line_ending,
    byte_order_mark,
    has_trailing_separator,
    rows,
):
    lines = []
    for frame, *values in rows:
        cells = map(number_format.format, (frame / 25 if is_in_seconds else frame, *values))
        if has_decimal_comma and "," not in separator:
            cells = (cell.replace(".", ",") for cell in cells)
        lines.append(separator.join(cells))
    if header_case:
        names = ("time" if is_in_seconds else "frame", "id", "x", "y")
        lines.insert(0, separator.join(map(header_case, names)))
    body = "".join(line + separator * has_trailing_separator + "\n" for line in lines)
    text = (title + body + separator * 3).replace("\n", line_ending)
    assert read_messages(byte_order_mark + text) == EXPECTED_MESSAGES


@pytest.mark.parametrize(
    "header, get_cells, options",
    [
        (",y,note,Track ID,pos_x,t", lambda frame, id_, x, y: (0, y, "ok", id_, x, frame / 25), {}),
        (
            "time_ms,id,x [cm],y (mm)",
            lambda frame, id_, x, y: (40 * frame, id_, 100 * x, 1e3 * y),
            {},
        ),
        ("time,id,x,y\nms,,m,[m]", lambda frame, *rest: (40 * frame, *rest), {}),
        ("time,id,x,y\n-,,[-],m", lambda frame, *rest: (frame / 25, *rest), {}),
        ("# frame,id,x,y", lambda *row: row, {}),
        ("", lambda frame, *rest: (frame // 10, *rest), {"fps": 2.5}),
        ("", lambda frame, id_, x, y: (frame, id_, 100 * x, 100 * y), {"scale": 0.01}),
        ("", lambda frame, id_, x, y: (frame * 0.6, id_, x, 0, y, 1, 0, 1), {}),
        ("", lambda frame, id_, x, y: (frame, id_, x, 0, y, 1, 0, 1), {}),
    ],
)
def test_other_columns_units_and_rates_are_read(read_messages, header, get_cells, options):
    assert read_messages(format_csv(header, get_cells), **options) == EXPECTED_MESSAGES


def test_repeated_header_and_duplicate_row_are_ignored(read_messages):
    text = format_csv("frame,id,x,y") + "\nframe,id,x,y\n0,1,-1.25,2.5"
    assert read_messages(text) == EXPECTED_MESSAGES


def test_ids_stay_text(read_messages):
    ids = ["#7", "007", "1.10", "12345678901234567890", "Na", "a b", "ü"]
    text = "id,t,x,y\n" + "".join(f"{person_id},0.5,{x},0\n" for x, person_id in enumerate(ids))
    ((_, people),) = read_messages(text)
    assert [person_id for person_id, _, _ in people] == ids


def test_row_without_a_position_is_dropped_and_reported(read_messages, caplog):
    text = "t,id,x,y\n0,a,0,0\n0.4,a,,\n0.8,a,NaN,0\n1.2,a,1,0\n1.6,a,1.4,0\n2,a,2,0"
    assert [len(people) for _, people in read_messages(text)] == [1, 0, 0, 1, 1, 1]
    assert "dropped 2 rows without a position, from line 3" in caplog.text


@pytest.mark.parametrize(
    ("y", "z", "expects_warning"),
    [
        ("0.9", "{distance}", True),
        ("{distance}", "0.9", False),
        ("0", "0.9", False),
        ("0", "hall", False),
    ],
)
def test_table_with_y_up_gives_a_warning(read_messages, caplog, y, z, expects_warning):
    rows = [
        f"{step * 0.4:.1f},a,{step / 4},{y},{z}".format(distance=step / 3) for step in range(20)
    ]
    read_messages("\n".join(["t,id,pos_x,pos_y,pos_z", *rows]))
    assert ("pos_y looks like a height; try --columns y=4" in caplog.text) == expects_warning


def test_gap_of_years_gives_a_bounded_number_of_empty_messages(read_messages):
    messages = read_messages("t,id,x,y\n0,a,0,0\n0.1,a,0,0\n1e8,b,1,0\n100000000.1,b,1,0\n")
    assert len(messages) < 120
    assert sum(len(people) for _, people in messages) == 4


def test_fast_noisy_tracker_passes_the_unit_check(read_messages):
    noise = np.random.default_rng(0).normal(0, 0.3, (300, 2))
    rows = [f"{step / 100},a,{step / 20 + dx},{dy}" for step, (dx, dy) in enumerate(noise)]
    assert len(read_messages("\n".join(rows))) == 300
    assert len(read_messages("\n".join(rows[:20]))) == 20


@pytest.mark.parametrize(
    "text, expected_error",
    [
        (format_csv("", lambda frame, *rest: (frame // 10, *rest)), "rate is unknown.*--fps"),
        (
            format_csv("", lambda frame, id_, x, y: (frame, id_, 100 * x, 100 * y)),
            "125 units a second.*metres",
        ),
        (
            format_csv("", lambda frame, id_, x, y: (frame, id_, 8 + x / 1e5, 47 + y / 1e5)),
            "must be metres",
        ),
        (format_csv("t,id,x,y", lambda frame, *rest: (40 * frame, *rest)), "cannot be in seconds"),
        (format_csv("t,id,x (px),y (px)"), "in 'px'"),
        (format_csv("t,id,east,north"), "no column named x"),
        (format_csv("t,id,x,y,x", lambda *row: (*row, 0)), "2 columns named x"),
        (format_csv("", lambda *row: (*row, 0)), "5 columns and no header"),
        (format_csv("") + "\n70,1,2.", "line 12 is truncated"),
        (format_csv("") + "\n70,1,2,5,2,5", "line 12 has 6 cells"),
        (format_csv("") + "\n#REF!,1,2,2", "line 12: '#REF!' is not a number"),
        *(
            (format_csv("") + f"\n70,{null_id},2,2", "line 12 has no id")
            for null_id in ("nan", "NA", "#N/A", "NULL", "None")
        ),
        (format_csv("") + "\nnan,1,2,2", "line 12 has no time"),
        (format_csv("") + "\n60,1,2,2", "person '1' has two positions at 2.400 s"),
        ("1,000;1;0.5;2.5\n1,010;1;0.9;2.5", "line 1: '1,000' has a comma"),
        (format_csv("").encode("utf-16"), "not UTF-8"),
        ("t,id,x,y\n", "not a table"),
        ("", "not a table"),
    ],
)
def test_invalid_table_error_names_the_cause_in_one_line(read_messages, text, expected_error):
    with pytest.raises(InputError, match=rf"scene\.csv: .*{expected_error}") as error:
        read_messages(text)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "name, fps, y_column", [("whole/biwi_hotel.txt", 25, 3), ("seq_eth_obsmat.txt", 15, 4)]
)
def test_real_crowd_keeps_every_row_and_has_no_gap_in_time(data_directory, name, fps, y_column):
    path = data_directory / "crowds" / name
    expected_rows = np.loadtxt(path)[:, [0, 1, 2, y_column]] / (fps, 1, 1, 1)
    messages = read_recording(path).tracks
    rows = [
        (tracks.stamp, int(person_id), *position)
        for tracks in messages
        for person_id, position in zip(tracks.ids, tracks.positions, strict=True)
    ]
    assert sorted(rows) == sorted(map(tuple, expected_rows))
    assert np.diff([tracks.stamp for tracks in messages]).max() < 0.6
