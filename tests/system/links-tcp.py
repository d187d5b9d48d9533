"""The two ends of a TCP copy, for links.py: `send ADDRESS CONTROLLER BYTES` and `receive ADDRESS SECONDS`."""

import contextlib
import json
import socket
import sys
import time

PORT = 7100
PIECE = bytes(1 << 16)
STEP_S = 0.1
PATIENCE_S = 30


def send(address: str, controller: str, size: int) -> None:
    with socket.create_server((address, PORT)) as server:
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, controller.encode())
        server.settimeout(PATIENCE_S)
        print("listening", flush=True)
        connection, _ = server.accept()
    with connection, contextlib.suppress(ConnectionError):
        for offset in range(0, size, len(PIECE)):
            connection.sendall(PIECE[: size - offset])


def receive(address: str, limit_s: float) -> None:
    began, received, progress = time.monotonic(), 0, [(0.0, 0)]
    with socket.create_connection((address, PORT), PATIENCE_S) as connection:
        while (seconds := time.monotonic() - began) < limit_s and (piece := connection.recv(1 << 20)):
            received += len(piece)
            if seconds >= progress[-1][0] + STEP_S:
                progress.append((seconds, received))
    print(json.dumps([*progress, (time.monotonic() - began, received)]))


if __name__ == "__main__":
    if sys.argv[1] == "send":
        send(sys.argv[2], sys.argv[3], int(sys.argv[4]))
    else:
        receive(sys.argv[2], float(sys.argv[3]))
