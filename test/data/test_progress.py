"""Progress output when stderr is not a terminal."""

from htp_ros.data import progress


def test_short_work_prints_nothing(capsys):
    assert list(progress.show_progress(range(3), "reading", "files")) == [0, 1, 2]
    assert capsys.readouterr().err == ""


def test_redirected_progress_is_plain_lines_at_a_limited_rate(capsys, monkeypatch):
    with progress.make_progress_bar("training", "steps", total=100, initial=20) as progress_bar:
        start_time = progress.time.monotonic()
        for elapsed in range(10, 90, 11):
            monkeypatch.setattr(progress.time, "monotonic", lambda now=start_time + elapsed: now)
            progress_bar.update(10)
            progress_bar.set_postfix(loss=0.5)
            monkeypatch.undo()
    output = capsys.readouterr().err
    assert "\r" not in output
    assert "\x1b" not in output
    lines = output.splitlines()
    assert len(lines) == 3
    assert lines[0].startswith("training:  30% 30/100")
    assert "loss=0.5" in lines[-1]
