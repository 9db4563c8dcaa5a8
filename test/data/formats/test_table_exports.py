"""Tables as other programs export them. Each shows two people who walk for 4 s at 10 Hz."""

import numpy as np
import pytest

from htp_ros.core.errors import InputError
from htp_ros.data.read import ReadOptions, read_recording, read_recordings

UNIX_TIME = 1772712000  # 2026-03-05 12:00 UTC
ROWS = [
    (step, person, round(x, 2), round(y, 2))
    for step in range(41)
    for person, x, y in [(1, 1 + 0.12 * step, 2), (2, 6, 5 - 0.09 * step)]
]
POSITIONS = np.array([row[2:] for row in ROWS]).reshape(41, 2, 2)


@pytest.fixture
def read_text(tmp_path):
    def read_as_csv(text, **options):
        (tmp_path / "a.csv").write_text(text)
        return read_recording(tmp_path / "a.csv", ReadOptions(**options))

    return read_as_csv


def format_table(header, line_format, rows=ROWS, format_clock=None, notes=None):
    """Return `header`, and `line_format` filled in for each of `rows`.

    `{clock}` is `format_clock(step)`, and `{note}` is `notes[step, person]` or empty.
    """
    lines = [header]
    for index, (step, person, x, y) in enumerate(rows):
        fields = {"index": index + 1, "step": step, "time": step / 10, "id": person, "x": x, "y": y}
        fields |= {"x_cm": 100 * x, "y_cm": 100 * y, "x_mm": 1e3 * x, "y_mm": 1e3 * y}
        fields["clock"] = format_clock and format_clock(step)
        fields["note"] = (notes or {}).get((step, person), "")
        lines.append(line_format.format(**fields))
    return "\n".join(lines) + "\n"


def format_with_clock(format_clock):
    return format_table("time;id;x;y", "{clock};{id};{x};{y}", format_clock=format_clock)


def format_with_notes(notes):
    return format_table("t,id,x,y,note", "{time},{id},{x},{y},{note}", notes=notes)


def format_wide_table(header, line_format):
    """Return a table with one line per step, from the fields time, x1, y1, x2 and y2."""
    lines = [
        line_format.format(time=step / 10, x1=x1, y1=y1, x2=x2, y2=y2)
        for step, ((x1, y1), (x2, y2)) in enumerate(POSITIONS)
    ]
    return "\n".join([header, *lines]) + "\n"


PLAIN_TABLE = format_table("time,id,x,y", "{time},{id},{x},{y}")


def assert_expected_walkers(recording, start_time=0, ids=("1", "2")):
    stamps = [tracks.stamp - start_time for tracks in recording.tracks]
    assert stamps == pytest.approx(np.arange(41) / 10, abs=1e-6)
    assert {tuple(tracks.ids) for tracks in recording.tracks} == {ids}
    positions = np.array([tracks.positions for tracks in recording.tracks])
    assert positions == pytest.approx(POSITIONS[:, : len(ids)])


@pytest.mark.parametrize(
    "text",
    [
        format_table("id,time,track_id,x,y", "{index},{time},{id},{x},{y}"),
        format_table("id,time,person,x,y", "{index},{time},{id},{x},{y}"),
        format_table('"t" "id" "x" "y"', '"{index}" {time} {id} {x} {y}'),
        format_with_notes({(20, 2): '"tall'}),
        format_with_notes({(40, 2): '"tall'}),
        format_with_notes({(5, 1): '"tall', (9, 2): 'about 6"'}),
        format_with_notes({(5, 1): '"tall,\nin a ""red"" hat"'}),
        format_table(
            "t,id,note,x,y", "{time},{id},{note},{x},{y}", notes={(5, 1): '"tall', (5, 2): '"a, b"'}
        ),
        format_table("note,t,id,x,y", "{note},{time},{id},{x},{y}", notes={(5, 1): '"two\nlines"'}),
        format_table(
            "# framerate: 10 fps\n# id frame x/cm y/cm z/cm", "{id}\t{step}\t{x_cm}\t{y_cm}\t176"
        ),
        format_table(
            "#framerate: 10.00\n#X,Y,Z: in metres\n\n#ID\tFR\tX\tY\tZ", "{id}\t{step}\t{x}\t{y}\t0"
        ),
        format_table("t id x [cm] y [cm]", "{time} {id} {x_cm} {y_cm}"),
        format_wide_table("t,x1,y1,x2,y2", "{time},{x1},{y1},{x2},{y2}"),
        format_wide_table("t,y_1,y_2,x_1,x_2", "{time},{y1},{y2},{x1},{x2}"),
        format_table("t,id,x,y,type", "{time},{id},{x},{y},detection"),
        format_table("t,id,x,y,occluded", "{time},{id},{x},{y},1"),
    ],
    ids=lambda text: text[:30],
)
def test_table_is_read_without_options(read_text, text):
    assert_expected_walkers(read_text(text))


def format_time_across_midnight(step):
    return f"23:59:{59 + step / 10}" if step < 10 else f"0:00:0{(step - 10) / 10}"


@pytest.mark.parametrize(
    "format_clock, start_time",
    [
        (lambda step: f"2026-03-05T12:00:{step / 10:06.3f}Z", UNIX_TIME),
        (lambda step: f"2026-03-05 10:30:{step / 10:012.9f}-01:30", UNIX_TIME),
        (lambda step: f"05.03.2026 12:00:0{step // 10},{step % 10}", UNIX_TIME),
        (lambda step: f"3/15/2026 12:00:{step / 10:04.1f} PM", UNIX_TIME + 864000),
        (lambda step: f"05/03/2026 12:00:{step / 10:04.1f}", 43200),
        (format_time_across_midnight, 86399),
        (lambda step: 1000 * UNIX_TIME + 100 * step, UNIX_TIME),
        (lambda step: 10**9 * UNIX_TIME + 10**8 * step, UNIX_TIME),
    ],
)
def test_dates_and_unix_times_are_read(read_text, format_clock, start_time):
    assert_expected_walkers(read_text(format_with_clock(format_clock)), start_time)


def test_clock_in_two_columns_is_read(read_text):
    for text in (
        format_table("time id x y", "2026-03-05 12:00:0{time} {id} {x} {y}"),
        format_table("date,t,id,x,y", "2026-03-05,12:00:0{time},{id},{x},{y}"),
    ):
        assert_expected_walkers(read_text(text), UNIX_TIME)
    ros_stamp_table = format_table(
        "sec,nanosec,id,x,y",
        "{clock},{id},{x},{y}",
        format_clock=lambda step: f"{step // 10},{step % 10}e8",
    )
    assert_expected_walkers(read_text(ros_stamp_table))


@pytest.mark.parametrize(
    "text, expected_error, options",
    [
        (format_table("frame,id,x,y", "{step}0,{id},{x},{y}"), "--fps", {"fps": 100}),
        (format_table("", "{step}0 {id} {x} {y}"), "--fps", {"fps": 100}),
        (format_with_clock(lambda step: step), "count frames.*--fps", {"fps": 10}),
        (format_with_clock(lambda step: 100 * step), "--fps", {"fps": 1000}),
        (
            format_table("", "{time},{id},{x_mm},{y_mm},1650,1200,0.0,0.1"),
            "--columns time=0,id=1,x=2,y=3.*--scale",
            {"columns": "time=0,id=1,x=2,y=3", "scale": 0.001},
        ),
        (
            format_table("", "{id},,{step},{y},{x},0"),
            "--columns",
            {"columns": "id=0, frame=2, y=3, x=4", "fps": 10},
        ),
        (
            format_table("time,id,x_est,y_est", "{time},{id},{x},{y}"),
            "--columns x=x_est,y=y_est",
            {"columns": "time=0,id=1,x=x_est,y=Y_EST"},
        ),
        (
            format_table("id,t,who,x,y", "{index},{time},{id},{x},{y}"),
            "no id in id occurs twice.*--columns id=",
            {"columns": "id=who"},
        ),
        (
            format_table("t,name,who,x,y", "{time},person,{id},{x},{y}"),
            "two positions.*--columns id=",
            {"columns": "id=2"},
        ),
        (
            format_table("t,id,x,y,x,y", "{time},{id},0,0,{x},{y}"),
            "--columns x=",
            {"columns": "x=4,y=5"},
        ),
        (
            format_table("t,id,x,y,class", "{time},{id},{x},{y},walker"),
            "no class in the column class is a person: 'walker'.*--person-classes",
            {"person_classes": "walker"},
        ),
        (
            format_table("t,id,x,y,label", "{time},{id},{x},{y},visitor {id}"),
            "'visitor 1', 'visitor 2'.*--columns class=none",
            {"columns": "class=none"},
        ),
        (
            format_table("t,id,x,y,lost", "{time},{id},{x},{y},never"),
            "line 2: 'never' in the column lost.*--columns lost=none",
            {"columns": "lost=none"},
        ),
        (
            format_table("t,id,x,y,valid", "{time},{id},{x},{y},0"),
            "valid flags all rows.*--columns valid=none",
            {"columns": "valid=none"},
        ),
    ],
    ids=lambda value: str(value)[:25],
)
def test_error_names_the_option_that_resolves_it(read_text, text, expected_error, options):
    with pytest.raises(InputError, match=expected_error):
        read_text(text)
    assert_expected_walkers(read_text(text, **options))


def format_with_third_object(column_name, person_value, other_value):
    """Return the walkers and a static object with id 9, which differ in one more column."""
    header = f"time,id,x,y,{column_name}" if column_name else ""
    text = format_table(header, f"{{time}},{{id}},{{x}},{{y}},{person_value}")
    return text + "".join(f"{step / 10},9,-3,8,{other_value}\n" for step in range(41))


@pytest.mark.parametrize(
    "column_name, person_value, other_value, options",
    [
        ("class", "person", "car", {}),
        ("Type", "Person_sitting", "DontCare", {}),
        ("label", '"Pedestrian"', '"Biker"', {}),
        ("agent_type", "", "truck_bus", {}),
        ("class_id", "0", "56", {"person_classes": "0"}),
        ("category", "child", "person", {"person_classes": "child"}),
        ("", "Pedestrian", "Cart", {"columns": "time=0,id=1,x=2,y=3,class=4"}),
        ("lost", "0", "1", {}),
        ("is_lost", "FALSE", "TRUE", {}),
        ("outside", "", "1.0", {}),
        ("valid", "yes", "no", {}),
        ("", "0", "1", {"columns": "time=0,id=1,x=2,y=3,lost=4"}),
    ],
)
def test_rows_of_other_classes_and_lost_tracks_are_dropped_and_reported(
    read_text, caplog, column_name, person_value, other_value, options
):
    text = format_with_third_object(column_name, person_value, other_value)
    assert_expected_walkers(read_text(text, **options))
    assert "dropped 41 rows" in caplog.text


def test_robot_is_kept_whatever_its_class(read_text):
    text = format_with_third_object("class", "person", "vehicle").replace(",9,", ",robot,")
    recording = read_text(text)
    assert_expected_walkers(recording)
    assert recording.tracks[0].robot.tolist() == [-3, 8]


def test_person_classes_without_a_class_column_gives_a_warning(read_text, caplog):
    read_text(PLAIN_TABLE, person_classes="person")
    assert "--person-classes has no effect" in caplog.text


@pytest.mark.parametrize(
    "fps, spacing, person_count", [(16, 0.5, 10), (25, 0.4, 3), (2.5, 3.0, 6), (16, 1.0, 1)]
)
def test_swapped_frame_and_id_columns_are_rejected(read_text, fps, spacing, person_count):
    text = "".join(
        f"{person} {frame} {spacing * person} {1.3 * frame / fps:.3f} 1.75\n"
        for person in range(1, person_count + 1)
        for frame in range(40)
    )
    with pytest.raises(InputError, match=r"column 0 and column 1 .* swapped.*frame=1,id=0"):
        read_text(text, columns="frame=0,id=1,x=2,y=3", fps=fps)
    recording = read_text(text, columns="frame=1,id=0,x=2,y=3", fps=fps)
    assert [len(tracks.ids) for tracks in recording.tracks] == [person_count] * 40


def test_runners_in_a_close_group_are_not_taken_for_swapped_columns(read_text):
    rows = [(frame, person) for frame in range(20) for person in range(8)]
    text = "".join(f"{frame} {person} {1.6 * frame} {0.6 * person}\n" for frame, person in rows)
    assert len(read_text(text, fps=2.5).tracks) == 20


def test_list_index_ids_are_ignored_and_the_option_is_named(read_text, caplog):
    is_swapped = np.random.default_rng(0).random(41) < 0.5
    rows = [(step, (person + is_swapped[step]) % 2, x, y) for step, person, x, y in ROWS]
    recording = read_text(format_table("time,id,x,y", "{time},{id},{x},{y}", rows))
    assert {tuple(tracks.ids) for tracks in recording.tracks} == {("", "")}
    assert "--ignore-ids" in caplog.text


def test_one_id_swap_keeps_the_ids(read_text):
    rows = [(step, (person + (step > 20)) % 2, x, y) for step, person, x, y in ROWS]
    recording = read_text(format_table("time,id,x,y", "{time},{id},{x},{y}", rows))
    assert {tuple(tracks.ids) for tracks in recording.tracks} == {("0", "1")}


def test_ignore_ids_keeps_only_the_robot_id(read_text):
    robot_rows = "".join(f"{step / 10},robot,7,8\n" for step in range(41))
    recording = read_text(PLAIN_TABLE + robot_rows, ignore_ids=True)
    assert_expected_walkers(recording, ids=("", ""))
    assert recording.tracks[0].robot.tolist() == [7, 8]


def test_fps_may_repeat_a_stated_clock_but_not_contradict_it(read_text):
    assert_expected_walkers(read_text(PLAIN_TABLE, fps=10))
    with pytest.raises(InputError, match="--fps 25 contradicts"):
        read_text(PLAIN_TABLE, fps=25)


def test_ambiguous_dates_are_rejected(read_text):
    text = format_with_clock(lambda step: f"0{1 + step // 30}/02/2026 12:00:0{step / 10}")
    with pytest.raises(InputError, match="line 2: the date '01/02/2026' is ambiguous"):
        read_text(text)


@pytest.mark.parametrize("columns", ["x", "x=1,x=2", "z=3", "x=9", "y=north", "x=none"])
def test_invalid_columns_option_is_rejected(read_text, columns):
    with pytest.raises(InputError, match="--columns"):
        read_text(PLAIN_TABLE, columns=columns)


@pytest.mark.parametrize("header", ["time,x,y", ""])
def test_single_person_needs_no_id(read_text, header):
    recording = read_text(format_table(header, "{time},{x},{y}", ROWS[::2]))
    assert_expected_walkers(recording, ids=("1",))


def test_height_column_without_a_header_is_not_taken_for_y(read_text):
    text = format_table("", "{time},{x},{y},1.7", ROWS[::2])
    with pytest.raises(InputError, match="--columns"):
        read_text(text)
    assert_expected_walkers(read_text(text, columns="x=1,y=2"), ids=("1",))


def test_several_people_without_ids_get_empty_ids(read_text):
    text = format_table("time,x,y", "{time},{x},{y}", ROWS + ROWS[:3])
    assert_expected_walkers(read_text(text), ids=("", ""))
    text = format_table("time,id,x,y", "{time},-1,{x},{y}")
    assert_expected_walkers(read_text(text, columns="id=none"), ids=("", ""))
    alternating_rows = [(step + person / 2, person, x, y) for step, person, x, y in ROWS]
    recording = read_text(format_table("time,x,y", "{time},{x},{y}", alternating_rows))
    assert {person_id for tracks in recording.tracks for person_id in tracks.ids} == {""}


@pytest.mark.parametrize("walker_count, id_column_name", [(1, "id"), (0, "id"), (1, "note")])
@pytest.mark.parametrize("noise_std", [0.0, 0.01])
def test_centimetres_are_rejected_even_if_most_people_stand(
    read_text, walker_count, id_column_name, noise_std
):
    grid_positions = np.array([(person % 4, person // 4) for person in range(12)])
    positions = grid_positions + np.random.default_rng(0).normal(0, noise_std, (41, 12, 2))
    positions[:, :walker_count, 1] -= 0.1 * np.arange(41)[:, None]
    rows = [(step, person, *positions[step, person]) for step in range(41) for person in range(12)]
    metre_table = format_table(f"t,{id_column_name},x,y", "{time},{id},{x},{y}", rows)
    centimetre_table = format_table(f"t,{id_column_name},x,y", "{time},{id},{x_cm},{y_cm}", rows)
    with pytest.raises(InputError, match="--scale"):
        read_text(centimetre_table)
    expected = np.sort(positions[-1], axis=0)
    for recording in read_text(metre_table), read_text(centimetre_table, scale=0.01):
        assert np.sort(recording.tracks[-1].positions, axis=0) == pytest.approx(expected)


@pytest.mark.parametrize("time_offset", [0.0, 0.03])
def test_id_robot_is_the_robot_and_its_gaps_are_not_interpolated(read_text, time_offset):
    robot_times = [step / 10 + time_offset for step in range(41) if not 10 < step < 20]
    recording = read_text(PLAIN_TABLE + "".join(f"{time},robot,{time},0\n" for time in robot_times))
    assert_expected_walkers(recording)
    assert recording.tracks[5].robot == pytest.approx([0.5, 0])
    assert [tracks.robot for tracks in recording.tracks[11:20]] == [None] * 9


def test_robot_may_have_its_own_columns(read_text):
    text = format_wide_table("t,x1,y1,x2,y2,robot_x,robot_y", "{time},{x1},{y1},{x2},{y2},7,8")
    recording = read_text(text)
    assert_expected_walkers(recording)
    assert all(tracks.robot.tolist() == [7, 8] for tracks in recording.tracks)


def test_unrelated_tables_in_a_directory_are_skipped(tmp_path):
    (tmp_path / "a.csv").write_text(PLAIN_TABLE)
    (tmp_path / "H.txt").write_text("0.1 0.2 0.3\n0.4 0.5 0.6\n0.7 0.8 0.9\n")
    (tmp_path / "weather.csv").write_text("day,low,high\n1,2,3\n2,3,4\n")
    assert [recording.name for recording in read_recordings([tmp_path])] == ["a"]


def test_real_scene_keeps_its_clock_its_gaps_and_its_robot(data_directory):
    path = data_directory / "indoor/navware/val/scene02.csv"
    recording = read_recording(path)
    rows = []
    for tracks in recording.tracks:
        for person_id, position in zip(tracks.ids, tracks.positions, strict=True):
            rows.append((tracks.stamp, person_id, *position))
        if tracks.robot is not None:
            rows.append((tracks.stamp, "robot", *tracks.robot))
    expected_rows = [
        (float(time), person_id, float(x), float(y))
        for time, person_id, x, y in np.loadtxt(path, str, delimiter=",", skiprows=1)
    ]
    assert sorted(rows) == sorted(expected_rows)
    assert not recording.map.is_wall(np.array([row[2:] for row in rows])).any()
