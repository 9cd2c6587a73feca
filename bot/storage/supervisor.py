"""Runs the private Redis server for as long as any tactful process uses it.

It runs as a separate process, so that the server also stops when its last client is killed with SIGKILL.
Arguments: the file descriptor of `server.lock`, the path of `users.lock`, and the server's command line.
"""

import fcntl
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path


def supervise_server(server_lock_fd: int, client_lock_path: Path, command: list[str]) -> None:
    all_clients_exited = threading.Event()
    server = subprocess.Popen(command, pass_fds=[server_lock_fd])

    def stop_after_last_client() -> None:
        # The lock is held until this process exits, so a new client waits for this server to stop and starts another.
        fcntl.flock(os.open(client_lock_path, os.O_RDONLY), fcntl.LOCK_EX)
        all_clients_exited.set()
        server.terminate()

    threading.Thread(target=stop_after_last_client, daemon=True).start()
    # Restart only after SIGKILL, which the OOM killer sends. Any other exit is a shutdown or a fault that would recur.
    while server.wait() == -signal.SIGKILL and not all_clients_exited.is_set():
        server = subprocess.Popen(command, pass_fds=[server_lock_fd])
        if all_clients_exited.is_set():
            server.terminate()


if __name__ == "__main__" and os.fork() == 0:  # Fork, so that the launching process has no child to reap.
    supervise_server(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
