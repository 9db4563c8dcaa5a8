"""`atomic_output`: permissions, symlinks, and the staging directories of killed writers."""

import fcntl
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from htp_ros.core.errors import InputError
from htp_ros.core.io.files import atomic_output


def write_output(path, text="new"):
    with atomic_output(path, overwrite=True) as temporary_path:
        temporary_path.write_text(text)


def write_directory_output(path):
    with atomic_output(path, overwrite=True) as temporary_path:
        create_entries(temporary_path, ["weights"], "new")


def create_entries(directory, relative_paths, text=""):
    """Create each path: a directory if it ends with a slash, else a file that holds `text`."""
    for relative_path in relative_paths:
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        if relative_path.endswith("/"):
            path.mkdir()
        else:
            path.write_text(text)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_replaced_file_keeps_its_mode(tmp_path, mode):
    write_output(tmp_path / "routes", "old")
    (tmp_path / "routes").chmod(mode)
    write_output(tmp_path / "routes")
    assert (tmp_path / "routes").read_text() == "new"
    assert get_mode(tmp_path / "routes") == mode


def test_replaced_directory_and_its_files_keep_their_modes(tmp_path):
    create_entries(tmp_path, ["model/weights"], "old")
    (tmp_path / "model").chmod(0o750)
    (tmp_path / "model/weights").chmod(0o640)
    write_directory_output(tmp_path / "model")
    assert (tmp_path / "model/weights").read_text() == "new"
    assert get_mode(tmp_path / "model") == 0o750
    assert get_mode(tmp_path / "model/weights") == 0o640
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may change a file's owner")
def test_replaced_file_keeps_its_owner(tmp_path):
    write_output(tmp_path / "routes", "old")
    os.chown(tmp_path / "routes", 1234, 5678)
    write_output(tmp_path / "routes")
    status = (tmp_path / "routes").stat()
    assert (status.st_uid, status.st_gid) == (1234, 5678)


@pytest.mark.parametrize("target_exists", [True, False])
def test_symlink_is_written_through_and_stays_a_link(tmp_path, target_exists):
    create_entries(tmp_path, ["disk/target" if target_exists else "disk/"], "old")
    (tmp_path / "link").symlink_to("disk/target")
    write_output(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "disk/target").read_text() == "new"
    assert os.listdir(tmp_path / "disk") == ["target"]


def test_symlink_to_directory_is_written_through(tmp_path):
    create_entries(tmp_path, ["disk/target/weights"], "old")
    (tmp_path / "link").symlink_to("disk/target")
    write_directory_output(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "disk/target/weights").read_text() == "new"


def test_symlink_loop_is_rejected(tmp_path):
    (tmp_path / "link").symlink_to("link")
    with pytest.raises(InputError, match="symlink loop"):
        write_output(tmp_path / "link")


def test_existing_file_is_detected_through_a_missing_directory(tmp_path):
    write_output(tmp_path / "routes", "old")
    with pytest.raises(InputError, match="exists"), atomic_output(tmp_path / "missing/../routes"):
        pass


@pytest.mark.parametrize(
    "entries",
    [[], ["lock"], ["lock", "new/"], ["lock", "new/routes"], ["new/routes"], ["new/", "old/"]],
    ids=str,
)
def test_staging_directory_of_writer_killed_at_any_step_is_removed(tmp_path, entries):
    (tmp_path / ".htp-k1lled_0").mkdir()
    create_entries(tmp_path / ".htp-k1lled_0", entries)
    write_output(tmp_path / "routes")
    assert os.listdir(tmp_path) == ["routes"]


def test_output_that_a_killed_writer_had_moved_away_is_restored(tmp_path):
    create_entries(tmp_path / ".htp-k1lled_0", ["lock", "new/", "old/bag/metadata.yaml"])
    write_output(tmp_path / "routes")
    assert sorted(os.listdir(tmp_path)) == ["bag", "routes"]
    assert os.listdir(tmp_path / "bag") == ["metadata.yaml"]


def test_locked_staging_directory_is_kept(tmp_path):
    create_entries(tmp_path / ".htp-running0", ["lock", "new/routes"])
    with (tmp_path / ".htp-running0/lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        write_output(tmp_path / "routes")
    assert (tmp_path / ".htp-running0/new/routes").exists()


def test_user_files_with_the_staging_prefix_are_kept(tmp_path):
    user_paths = [".htp-file", ".htp-a/notes", ".htp-b/lock", ".htp-c/new", "linked/new/notes"]
    create_entries(tmp_path, user_paths, "user data")
    (tmp_path / ".htp-link").symlink_to("linked")
    expected_paths = {*tmp_path.rglob("*"), tmp_path / "routes"}
    write_output(tmp_path / "routes")
    assert set(tmp_path.rglob("*")) == expected_paths


def test_concurrent_writers_in_one_directory_all_succeed(tmp_path):
    names = [str(number) for number in range(200)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda name: write_output(tmp_path / name, name), names))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {n: n for n in names}
