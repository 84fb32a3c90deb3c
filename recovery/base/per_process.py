"""What a process has exactly one of, such as a thread. A forked child makes its own."""

import os
import threading
from collections.abc import Callable, Hashable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def per_process(make: Callable[P, T]) -> Callable[P, T]:
    """Make one for each process and arguments. `functools.cache` lets two threads that ask first make two."""
    made: dict[Hashable, T] = {}
    making: dict[int, threading.Lock] = {}  # a child could inherit a lock that is held

    @wraps(make)
    def get(*args: P.args, **kwargs: P.kwargs) -> T:
        pid = os.getpid()
        if (key := (pid, *args, *kwargs.items())) not in made:
            with making.setdefault(pid, threading.Lock()):
                if key not in made:
                    made[key] = make(*args, **kwargs)
        return made[key]

    return get
