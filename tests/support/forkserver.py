"""Runs programs in forks of a process that has only imported torch.

    python forkserver.py DESCRIPTOR [MODULE ...]

The modules are imported too. Each line of standard input asks to run a folder's main.py, and is
answered with the exit status. On the listening socket DESCRIPTOR it serves forked_python.py.
"""

import atexit
import ctypes
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import ModuleType

import torch

LEASE = "TORCHGUARD_LEASE"


def run_main(request):
    os.chdir(request["folder"])
    os.environ.update(request["env"])
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(request[name], os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.path[0] = request["folder"]
    status = 0
    try:
        runpy.run_path(os.path.abspath("main.py"), run_name="__main__")
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


def wait_for(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def serve(listener):
    """Returns only in a fork, with the connection of a forked_python.py."""
    while True:
        if listener in select.select([sys.stdin, listener], [], [])[0]:
            connection, _ = listener.accept()
            if os.fork() == 0:
                return connection
            connection.close()
        elif not (line := sys.stdin.readline()):
            os._exit(0)
        elif child := os.fork():
            print(wait_for(child), flush=True)
        else:
            listener.close()
            run_main(json.loads(line))


def mind(child, connection):
    """The client gets the child's status, and the child dies with the client."""

    def kill_when_left():
        connection.recv(1)
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=kill_when_left).start()
    try:
        connection.sendall(b"%d" % wait_for(child))
    finally:
        os._exit(0)


def take_place_of_client(connection):
    """Become what `python SCRIPT` is, once it has imported torch."""
    _, streams, *_ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as file:
        request = json.loads(file.readline())
    if child := os.fork():
        mind(child, connection)
    connection.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["env"])
    # `repro` knows its processes by the environment that they started with, which the system shows.
    lease = os.environb.get(LEASE.encode(), b"")[: ROOM - 1] + b"\0"
    ctypes.memmove(FIRST_LEASE, lease, len(lease))
    sys.stdout.reconfigure(line_buffering=bool(os.environ.get("PYTHONUNBUFFERED")))
    sys.argv, sys.orig_argv = request["argv"], [sys.executable, *request["argv"]]
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = os.path.abspath(sys.argv[0])
    main.__loader__ = SourceFileLoader("__main__", main.__file__)
    sys.path[0] = os.path.dirname(main.__file__)
    torch.default_generator.seed()
    if threads := os.environ.get("OMP_NUM_THREADS"):
        torch.set_num_threads(int(threads))
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "TORCHGUARD_INHERITED" in os.environ:  # As the .pth file does.
        importlib.import_module("torchguard.guard.boot").wait_for_torch()
    return main


getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_void_p
FIRST_LEASE, ROOM = getenv(LEASE.encode()), len(os.environ.pop(LEASE))

# These programs have no `if __name__ == "__main__"`, and hand lambdas to their workers, so only a
# fork can run them. `set_start_method` would keep them from choosing another.
multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")

for name in sys.argv[2:]:
    importlib.import_module(name)
# Or each fork's first full collection would visit, and so copy, all of torch.
gc.freeze()
gc.set_threshold(700)

with socket.socket(fileno=int(sys.argv[1])) as listener:
    connection = serve(listener)
main = take_place_of_client(connection)
# At the top level, so that the program crashes and exits as any other.
exec(compile(main.__loader__.get_data(main.__file__), main.__file__, "exec"), vars(main))
