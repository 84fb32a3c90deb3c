"""One of a thing for each process, whoever asks first."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from recovery.base.per_process import per_process


def test_threads_that_ask_first_get_the_same():
    both_making = threading.Barrier(2, timeout=0.5)

    @per_process
    def thing():
        with suppress(threading.BrokenBarrierError):
            both_making.wait()
        return object()

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: thing(), range(2))
    assert first is second is thing()


def test_a_forked_child_makes_its_own():
    own_id, fork = per_process(os.getpid), multiprocessing.get_context("fork")
    assert own_id() == os.getpid()
    child = fork.Process(target=lambda: os._exit(own_id() != os.getpid()))
    child.start()
    child.join()
    assert child.exitcode == 0
