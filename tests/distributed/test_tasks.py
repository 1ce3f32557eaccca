"""What a Dask worker does around each task."""

import threading
from concurrent.futures import ThreadPoolExecutor

from reshape_store.distributed.tasks import attempt, own_release
from reshape_store.spelling import option


def test_a_task_spells_options_as_its_client_does_even_after_another_task_ends(tmp_path):
    second_started, first_ended = threading.Event(), threading.Event()

    def second():
        second_started.set()
        assert first_ended.wait(30)
        return option("select")

    def first():
        future = pool.submit(attempt, own_release(), True, tmp_path, second)
        assert second_started.wait(30)
        return future

    with ThreadPoolExecutor(1) as pool:
        future = attempt(own_release(), True, tmp_path, first)
        first_ended.set()
        assert future.result() == "--select"
    assert option("select") == "select="
    assert attempt(own_release(), False, tmp_path, option, "select") == "select="
