from pathlib import Path

import pytest

from reshape_store.errors import Error
from reshape_store.io.locks import DestinationLock, LockedError
from reshape_store.io.publish import publishing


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


def test_a_run_that_ends_while_another_starts_only_makes_it_wait(tmp_path, monkeypatch):
    first, mkdir = DestinationLock(tmp_path / "out"), Path.mkdir

    def release_first(path, *arguments):
        if path.name.startswith("probe"):
            first.release()
        mkdir(path, *arguments)

    monkeypatch.setattr(Path, "mkdir", release_first)
    with pytest.raises(LockedError):
        DestinationLock(tmp_path / "out")
