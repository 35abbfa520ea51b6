"""`python two_ranks.py SCRIPT ...` is a torchrun whose ranks a fork server can start."""

import os
import socket
import subprocess
import sys

with socket.socket() as free:
    free.bind(("127.0.0.1", 0))
    port = free.getsockname()[1]
env = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
env |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
ranks = [
    subprocess.Popen(["python", *sys.argv[1:]], env={**env, "RANK": rank, "LOCAL_RANK": rank})
    for rank in "01"
]
sys.exit(max(abs(rank.wait()) for rank in ranks))
