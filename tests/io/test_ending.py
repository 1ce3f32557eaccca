import signal
import threading

import numpy as np
import pytest

from tests.staging.conftest import scratch, spawn  # noqa: F401
from tests.support import COMMAND


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", [["stage"], ["stage", "--convert"], ["convert"]])
def test_a_signal_does_not_wait_for_a_silent_server(web, spawn, tmp_path, command, number):  # noqa: F811
    np.save(web.folder / "a.npy", np.zeros(3_000_000))
    arrived, over = threading.Semaphore(0), threading.Event()

    def stall(request):
        if int(request.headers["Range"].removeprefix("bytes=").partition("-")[0]) > 3e6:
            arrived.release()
            over.wait()
        return True

    web.admits = stall
    process = spawn(
        *[*COMMAND, *command, f"{web.url}/a.npy"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    try:
        assert all(arrived.acquire(timeout=60) for _ in range(2))  # So one is not the main thread's.
        process.send_signal(number)
        assert (process.communicate(timeout=50), process.returncode) == (("", ""), 128 + number)
    finally:
        over.set()
    assert [each.name for each in tmp_path.rglob("*") if each.is_file()] == ["a.npy"]
