import os

import pytest

from reshape_store.errors import Error
from reshape_store.io.files import File, pieces
from reshape_store.system.threads import parallel_for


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
