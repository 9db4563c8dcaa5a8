"""The reader options that all commands share."""

import argparse

import pytest

from htp_ros.cli.inputs import add_input_arguments, get_read_options


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("topic", "/front", "/rear"), ("person_classes", "adult", "child"), ("columns", "x=1", "y=2")],
)
def test_repeated_list_option_keeps_every_value(name, first, second):
    parser = argparse.ArgumentParser()
    add_input_arguments(parser)
    flag = "--" + name.replace("_", "-")
    options = get_read_options(parser.parse_args(["input", flag, first, flag, second]))
    assert getattr(options, name) == f"{first},{second}"
