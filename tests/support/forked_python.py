"""Stands in for `python SCRIPT ...`, which a fork server then runs with torch already imported.

    python -IS forked_python.py SOCKET ARGUMENT ...

Any other command line gets a new interpreter, as does one with a variable that is read too early.
"""

import json
import os
import socket
import sys

READ_EARLY = ("PYTHONHASHSEED",)

address, *arguments = sys.argv[1:]
if not (arguments and arguments[0].endswith(".py")) or any(map(os.environ.get, READ_EARLY)):
    os.execv(sys.executable, [sys.executable, *arguments])

with socket.socket(socket.AF_UNIX) as server:
    server.connect(address)
    socket.send_fds(server, [b"."], [0, 1, 2])
    request = {"folder": os.getcwd(), "env": dict(os.environ), "argv": arguments}
    server.sendall(json.dumps(request).encode() + b"\n")
    status = int(server.recv(16))
sys.exit(status if status >= 0 else 128 - status)
