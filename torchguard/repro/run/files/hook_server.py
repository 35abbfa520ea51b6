"""Hears of changes to files from the hooks in Python processes that seccomp does not reach."""

import json
import secrets
import socket
import threading
from contextlib import suppress

from torchguard.repro.protocol.file_changes import FileChange
from torchguard.repro.run.files.seccomp import ChangeJudge

_LONGEST_REQUEST = 1 << 16


class HookServer:
    """On the loopback interface, which every system has. Only the command knows the token."""

    def __init__(self) -> None:
        self.token = secrets.token_hex()
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self.port: int = self._socket.getsockname()[1]

    def answer_calls(self, judge: ChangeJudge) -> None:
        while True:
            connection, _ = self._socket.accept()
            threading.Thread(target=self._answer, args=(connection, judge), daemon=True).start()

    def _answer(self, connection: socket.socket, judge: ChangeJudge) -> None:
        with (
            suppress(OSError, ValueError, TypeError),
            connection,
            connection.makefile("rb") as file,
        ):
            token, fields = json.loads(file.readline(_LONGEST_REQUEST))
            if not secrets.compare_digest(token, self.token):
                return
            if fields:
                change = FileChange(*fields[:4], fields[4] and tuple(fields[4]))  # type: ignore[call-arg]
                if not judge.allows(change):
                    file.read()  # It waits to be killed.
                    return
            connection.sendall(b"y")
