"""Random joint masks and track noise."""

import numpy as np
import pytest

from htp_ros.core.noise import sample_track_noise
from htp_ros.core.skeleton.joints import BODY_PARTS
from htp_ros.core.skeleton.masks import MASK_KINDS, sample_joint_mask


@pytest.mark.parametrize("kind", MASK_KINDS)
@pytest.mark.parametrize("ratio", [0.0, 0.2, 0.6, 1.0])
def test_joint_mask_has_the_requested_ratio_and_pattern(kind, ratio):
    is_hidden = sample_joint_mask(kind, ratio, 3000, 9, np.random.default_rng(0))
    assert is_hidden.mean() == pytest.approx(ratio, abs=0.01)
    if 0 < ratio < 1:
        is_constant_in_time = (is_hidden == is_hidden[:, :1]).all()
        assert is_constant_in_time == (kind != "random")
        hides_whole_parts = all(
            (is_hidden[..., joints] == is_hidden[..., joints[:1]]).all()
            for joints in BODY_PARTS.values()
        )
        assert hides_whole_parts == (kind == "body_part")


def test_drift_has_the_requested_std_and_a_time_constant_of_one_second():
    person = np.arange(5000).repeat(2)
    time = np.tile([0.0, 1.0], 5000)
    noise = sample_track_noise(person, time, 0.0, 0.3, np.random.default_rng(0))
    assert noise.std() == pytest.approx(0.3, rel=0.03)
    assert np.corrcoef(noise[::2, 0], noise[1::2, 0])[0, 1] == pytest.approx(np.exp(-1), abs=0.04)
