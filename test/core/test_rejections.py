"""Counting and describing rejections."""

import numpy as np

from htp_ros.core.rejections import (
    MAX_DETAIL_LENGTH,
    RejectionCounter,
    RejectionReason,
    list_rejections,
)


def test_counts_are_keyed_by_plain_text_and_omit_zero_counts():
    counter = RejectionCounter()
    counter.extend(list_rejections(RejectionReason.ZERO_DEPTH, np.array([True, False, True])))
    counter.extend(list_rejections(RejectionReason.ZERO_STAMP, 0))
    counter.add(RejectionReason.ZERO_DEPTH)
    assert repr(dict(counter.counts)) == "{'zero depth': 3}"
    assert counter.counts[RejectionReason.ZERO_DEPTH] == 3


def test_description_has_the_latest_detail_truncated():
    counter = RejectionCounter()
    counter.add(RejectionReason.EMPTY_FRAME, "first")
    counter.add(RejectionReason.EMPTY_FRAME, "x" * 1000)
    assert counter.describe("empty frame") == f"empty frame ({'x' * MAX_DETAIL_LENGTH})"


def test_description_of_a_discontinuous_track_names_ignore_ids():
    assert "ignore_ids" in RejectionCounter().describe(RejectionReason.TRACK_DISCONTINUOUS)
