"""Fixtures for the tests of `htp` subcommands."""

import csv

import numpy as np
import pytest

from htp_ros.cli.main import main


@pytest.fixture
def track_ids():
    """Ids that a number parser, an HTML page and matplotlib's math text would each misread."""
    return ["007", "<b>&amp;</b>", "$\\frac{$"]


@pytest.fixture
def run_htp(tmp_path, monkeypatch, track_ids):
    """A function that runs an `htp` command line in `tmp_path` and returns its exit status.

    There, walk.csv has 22 frames of three people who accelerate at 0.2 m/s^2, and short.csv has the
    first 5 of those frames.
    """
    monkeypatch.chdir(tmp_path)
    rows = [
        (time, track_id, 0.1 * time * time, 2 * index)
        for time in 0.4 * np.arange(22)
        for index, track_id in enumerate(track_ids)
    ]
    for name, row_count in (("walk.csv", None), ("short.csv", 15)):
        with open(name, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("t", "id", "x", "y"), *rows[:row_count]])
    return lambda command_line: main(command_line.split())
