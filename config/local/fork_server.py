"""`fork_server ROLE REQUESTS [LISTENER]` sets Bide up once, and forks a worker or a web server on request.

Importing Bide takes seconds, and forking does not. Each child imports the user's code for itself, so no
thread or connection of theirs crosses a fork. A child is told to "preload", to "load" and then to "serve".
"""

import gc
import importlib
import io
import os
import signal
import socket
import sys
from contextlib import suppress
from inspect import getattr_static
from multiprocessing.connection import Connection

import django
from django.core.management import call_command

from config.local import roles, sources
from config.local.load_errors import describe
from recovery.apps import load_flows
from recovery.base.conf import Settings
from recovery.base.shutdown import unshare_draining


def main(role: str, requests: str, *inherited: str) -> None:
    if role == "web":
        os.environ["BIDE_PROCESS"] = "web"
    django.setup()
    roles.warm_up(role)
    gc.freeze()
    channel = _fork_on_request(socket.socket(fileno=int(requests)))
    for descriptor in inherited:
        os.set_inheritable(int(descriptor), False)
    try:
        channel.send(("pid", os.getpid()))
        preloaded = _preload(*channel.recv()[1:])
        _load(channel, role, preloaded, *channel.recv()[1:])
        channel.recv()
    except (EOFError, OSError):  # `bide up` has no more use for this process
        os._exit(0)

    def ready() -> None:
        with suppress(OSError):
            channel.send(("ready", True))

    if role == "web":
        roles.serve_web(int(inherited[0]), ready)
    else:
        roles.serve_queues(ready)


def _fork_on_request(requests: socket.socket) -> Connection:
    """Fork once for each request. This returns only in a child, with its channel to `bide up`."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system reaps them
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        if os.fork() == 0:
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            requests.close()
            unshare_draining()
            os.set_inheritable(descriptors[0], False)
            return Connection(descriptors[0])
        os.close(descriptors[0])
    sys.exit()


def _preload(libraries: list[str]) -> list[str]:
    """Import the libraries that the user's code needed last time, while no save is waiting for it."""
    for name in libraries:
        with suppress(Exception):  # the user's own import reports it, if it still matters
            importlib.import_module(name)
    return libraries


def _load(channel: Connection, role: str, preloaded: list[str], flows: str, record: str) -> None:
    assert sources.recorder
    sources.recorder.begin(record, flows)
    os.environ["BIDE_FLOWS"] = flows
    Settings.get.cache_clear()
    importlib.invalidate_caches()
    modules, environment = set(sys.modules), dict(os.environ)
    error = None
    try:
        load_flows()
        if role == "worker":  # what would stop it from starting, while the old one can still be kept
            call_command("check", tags=["bide"], stdout=io.StringIO())
    except BaseException as raised:
        error = describe(raised)
    # A library may read the environment as it is imported, so code that sets it must be the one to import.
    sets_environment = environment != dict(os.environ)
    if sets_environment and preloaded:
        channel.send(("loaded", roles.Loaded(needs_fresh_start=True)))
    else:
        libraries = [] if sets_environment else [*preloaded, *_libraries(modules, flows)]
        channel.send(("loaded", roles.Loaded(error, libraries)))


def _libraries(known: set[str], flows: str) -> list[str]:
    own = {module.partition(".")[0] for module in flows.split(",")}
    # Not getattr, which makes a lazy module load.
    new = {
        name: getattr_static(module, "__file__", "")
        for name, module in sys.modules.copy().items()
        if name not in known
    }
    return [
        name
        for name, file in new.items()
        if sources.is_installed(str(file)) and name.partition(".")[0] not in own
    ]


if __name__ == "__main__":
    main(*sys.argv[1:])
