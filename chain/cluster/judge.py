"""Serving a judge for as long as a scoring job runs."""

import logging
import os
import secrets
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

from chain.errors import ChainError

log = logging.getLogger(__name__)

KEY = "VLLM_API_KEY"
STARTING = 3600  # Seconds. A 70B model can take long to come off a shared disk.


@contextmanager
def served(command: Sequence[str]) -> Iterator[list[str]]:
    """Start the server, if there is one, and yield the settings that reach it. A free port replaces {port}."""
    if not command:
        yield []
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Others' jobs may share the node, and a proxy cannot reach its loopback.
    os.environ[KEY] = secrets.token_hex()
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"127.0.0.1,{os.environ.get('no_proxy', '')}"
    try:
        server = psutil.Popen([str(port) if part == "{port}" else part for part in command], stdin=subprocess.DEVNULL)
    except OSError as error:
        raise ChainError(f"Cannot start {command[0]}: {error.strerror}. Check site.vllm and site.setup.") from error
    try:
        log.info(f"Waiting for the judge on port {port}")
        _await(server, f"http://127.0.0.1:{port}/health")
        yield [f"judge.url=http://127.0.0.1:{port}/v1", f"judge.key_env={KEY}"]
    finally:
        with suppress(psutil.NoSuchProcess):
            family = [server, *server.children(recursive=True)]
            server.terminate()
            for process in psutil.wait_procs(family, timeout=20)[1]:
                process.kill()


def _await(server: psutil.Popen, address: str) -> None:
    deadline = time.monotonic() + STARTING
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urllib.request.urlopen(address, timeout=10):
            return
        time.sleep(0.5)
    raise ChainError("The judge's server did not come up; its own words are above. Check site.vllm and site.gpus.")
