"""What `atomic_output` leaves when it fails or refuses."""

import pytest

from htp_ros.core.errors import InputError
from htp_ros.core.io.files import atomic_output


def test_failed_write_leaves_only_the_previous_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("previous")
    with pytest.raises(InputError, match="--force"), atomic_output(path):
        pass
    with pytest.raises(KeyboardInterrupt), atomic_output(path, overwrite=True) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "previous"


@pytest.mark.parametrize("file_names", [["thesis.tex"], ["config.json", "thesis.tex"]])
def test_overwrite_never_replaces_a_directory_with_unrelated_files(tmp_path, file_names):
    for name in file_names:
        (tmp_path / name).write_text("user data")
    with pytest.raises(InputError, match="thesis"), atomic_output(tmp_path, True) as temporary_path:
        temporary_path.mkdir()
        (temporary_path / "config.json").write_text("{}")
    assert (tmp_path / "thesis.tex").read_text() == "user data"
