"""Runs one program after another in forks of a process that has only imported torch.

Its arguments name further modules to import.

Each request on standard input is a folder and environment; the answer is the exit status.
"""

import atexit
import importlib
import json
import multiprocessing
import os
import runpy
import sys
import traceback

import torch  # noqa: F401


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


# These programs have no `if __name__ == "__main__"`, and hand lambdas to their workers, so only a
# fork can run them. `set_start_method` would keep them from choosing another.
multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")

for name in sys.argv[1:]:
    importlib.import_module(name)

for line in sys.stdin:
    if (child := os.fork()) == 0:
        run_main(json.loads(line))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
