import os
from pathlib import Path

import pytest

from reshape_store.errors import Error
from reshape_store.io.files import File, parallel_for, pieces
from reshape_store.io.publish import publishing
from reshape_store.system.mounts import mount_of


def test_overlapping_reads_fill_the_buffer_and_are_counted(tmp_path):
    data = os.urandom(10_000)
    (tmp_path / "f").write_bytes(data)
    file, buffer = File(tmp_path / "f"), bytearray(9_000)
    file.read_all(pieces(1_000, memoryview(buffer), 1_000))
    assert buffer == data[1_000:]
    assert (file.reads, file.bytes_read) == (9, 9_000)


def test_a_file_that_shrinks_is_an_error_not_a_short_read(tmp_path):
    (tmp_path / "f").write_bytes(bytes(100))
    file = File(tmp_path / "f")
    os.truncate(tmp_path / "f", 50)
    with pytest.raises(Error, match="cut short"):
        file.read(0, 100)


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Error, match="not a regular file"):
        File(tmp_path / "pipe")


@pytest.mark.parametrize("bad", [0, 17, 99])
def test_an_error_in_any_overlapped_job_is_raised(bad):
    with pytest.raises(ZeroDivisionError):
        parallel_for(lambda job: 1 / (job - bad), range(100))


@pytest.mark.parametrize(
    ("path", "type", "kind"),
    [
        ("/elsewhere", "ext4", "local"),
        ("/my data/x", "nfs4", "network"),
        ("/my database", "ext4", "local"),
        ("/my data/ram/x", "tmpfs", "memory"),
        ("/odd", "fuse.other", "unknown"),
    ],
)
def test_the_deepest_and_latest_mount_wins(tmp_path, path, type, kind):
    table = tmp_path / "mountinfo"
    table.write_text(
        "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "2 1 0:30 / /my\\040data rw shared:1 - autofs systemd-1 rw\n"
        "3 2 0:31 / /my\\040data rw shared:2 - nfs4 server:/export rw,vers=4.2\n"
        "4 3 0:32 / /my\\040data/ram rw - tmpfs tmpfs rw\n"
        "5 1 0:33 / /odd rw - fuse.other other rw\n"
    )
    mount = mount_of(Path(path), table)
    assert (mount.type, mount.kind) == (type, kind)


def test_the_old_folder_stays_until_the_new_one_is_whole(tmp_path):
    destination = tmp_path / "out"
    destination.mkdir()
    (destination / "f").write_text("old")
    with pytest.raises(KeyboardInterrupt), publishing(destination, replace=True) as folder:
        (folder / "f").write_text("new")
        raise KeyboardInterrupt
    assert (destination / "f").read_text() == "old"
    with publishing(destination, replace=True) as folder:
        (folder / "f").write_text("new")
        assert (destination / "f").read_text() == "old"
    assert (destination / "f").read_text() == "new"
    assert list(tmp_path.iterdir()) == [destination]


def test_a_destination_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(Error, match="meantime"), publishing(tmp_path / "out"):
        (tmp_path / "out").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_large_files_are_removed_after_ctrl_c_and_links_are_not_followed(tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "large").write_bytes(bytes(9 << 20))
    with pytest.raises(KeyboardInterrupt), publishing(tmp_path / "out") as folder:
        for number in range(300):
            with (folder / str(number)).open("wb") as file:
                file.truncate(9 << 20)
        (folder / "link").symlink_to(tmp_path / "theirs")
        raise KeyboardInterrupt
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["large", "theirs"]
