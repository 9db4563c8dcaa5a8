"""Selecting and concatenating the people of windows."""

from dataclasses import fields

import numpy as np

from htp_ros.core.window import PER_PERSON_FIELDS, Samples, Timing, Window
from htp_ros.tracking.windows import build_window


def test_concatenating_selected_people_restores_every_array():
    rng = np.random.default_rng(0)
    times = np.tile(np.arange(-19, 1) / 10, 3)
    samples = Samples(np.arange(3).repeat(20), times, rng.normal(size=(60, 2)))
    window = build_window(Timing(), samples, robot=2)
    parts = [
        window.select_people(np.array(mask)) for mask in ([True, False, False], [False, True, True])
    ]
    assert [part.robot for part in parts] == [-1, 1]

    restored = Window.concatenate(parts)
    array_fields = [
        field.name
        for field in fields(Window)
        if isinstance(getattr(window, field.name), np.ndarray)
    ]
    assert set(array_fields) == set(PER_PERSON_FIELDS)
    for name in array_fields:
        np.testing.assert_array_equal(getattr(restored, name), getattr(window, name))
    np.testing.assert_array_equal(restored.samples.person, samples.person)
    np.testing.assert_array_equal(restored.samples.values, samples.values)
