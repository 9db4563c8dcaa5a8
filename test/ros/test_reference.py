from pathlib import Path

import pytest

from htp_ros.ros.reference import generate_reference_files

REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", list(generate_reference_files()))
def test_generated_reference_file_is_up_to_date(path):
    committed_text = (REPOSITORY_ROOT / path).read_text(encoding="utf-8")
    assert committed_text == generate_reference_files()[path], "run python -m htp_ros.ros.reference"
