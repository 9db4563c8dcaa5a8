"""The errors of `htp` for arguments that cannot be used."""

import pytest


@pytest.mark.parametrize(
    "command_line, expected_cause",
    [
        ("evaluate short.csv --complete-windows --out report", "nothing to score"),
        ("evaluate walk.csv --complete-windows --validation short.csv", "nothing to tune on"),
        ("evaluate walk.csv --model nowhere:model --out report", "No module named"),
        ("evaluate walk.csv --mask-ratio 60 --out report", "mask_ratio must be"),
        ("evaluate walk.csv --dress short.csv --out report", "skeleton"),
        ("evaluate walk.csv --out short.csv", "is a file"),
        ("evaluate walk.csv --map a.yaml --map b.yaml", "--map takes one value"),
        ("predict walk.csv --model a:b --model c:d --out out.csv", "not a:b and c:d"),
        ("predict walk.csv --checkpoint a --checkpoint b --out out.csv", "not a and b"),
        ("simulate --indoors --out crowd.json", "bag"),
        ("simulate --lidar --out crowd.csv", "bag"),
        ("simulate --indoors --out crowd.csv", "short.csv"),
        ("render walk.csv --out a.mp4", ".gif"),
        ("render walk.csv --start 60 --out a.gif", "nothing to draw"),
        ("render walk.csv --width 5 --out a.gif", "--width"),
        ("render walk.csv short.csv --out a.gif", "one recording"),
    ],
)
def test_failure_prints_one_line_and_writes_nothing(
    run_htp, tmp_path, capsys, command_line, expected_cause
):
    assert run_htp(command_line) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert expected_cause in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["short.csv", "walk.csv"]
