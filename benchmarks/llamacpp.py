"""Times decoding with llama.cpp. It starts a llama-server on 127.0.0.1, and sends it requests in parallel."""

import http.client
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import psutil
import torch
from transformers import AutoTokenizer

from benchmarks import to_gguf
from benchmarks.case import Case, Result
from driftchain.lm.settings import Sampling


def decode(case: Case, repeat: int, program: str, slots: int, cache: str) -> Result:
    """Time the generation of `train_size` posts with the fine-tuned model.

    `program` is the path of llama-server. It decodes `slots` sequences at once, with a "split" or "unified" KV cache.
    """
    config = case.config
    prompt = AutoTokenizer.from_pretrained(case.fine_tuned_folder)(config.dataset.prompt).input_ids
    seeds = range(repeat * config.train_size, (repeat + 1) * config.train_size)
    with serve(case, program, slots, cache, len(prompt)) as port, ThreadPoolExecutor(slots) as clients:
        started = time.perf_counter()
        posts = list(clients.map(partial(complete, port, prompt, config.sampling), seeds))
        seconds = time.perf_counter() - started
        # The server never frees memory, so its current size is its peak.
        # Its ru_maxrss would be wrong, because a child process inherits that value from its parent.
        server_bytes = max(child.memory_info().rss for child in psutil.Process().children())
    return {"seconds": seconds, "work": sum(map(len, posts)), "peak_bytes": server_bytes}


@contextmanager
def serve(case: Case, program: str, slots: int, cache: str, prompt_length: int) -> Iterator[int]:
    """Start llama-server, and yield its port once it has loaded the model. The server is killed afterwards."""
    config = case.config
    log = case.scratch / "llama-server.log"
    model = case.scratch / f"{config.dtype}.gguf"
    if not model.exists():
        to_gguf.convert(case.fine_tuned_folder, model, in_bfloat16=config.dtype != "float32")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {
        "model": model,
        "host": "127.0.0.1",
        "port": port,
        "threads": torch.get_num_threads(),
        "threads-http": slots + 2,
        "parallel": slots,
        "ctx-size": slots * (prompt_length + config.sampling.max_new_tokens + 1),
        "gpu-layers": 0 if config.device == "cpu" else 999,
        "cache-ram": 0,
    }
    command = [program]
    for key, value in options.items():
        command += [f"--{key}", str(value)]
    command.append("--kv-unified" if cache == "unified" else "--no-kv-unified")
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            while not _is_ready(port):
                if server.poll() is not None:
                    raise RuntimeError(f"llama-server stopped:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def complete(port: int, prompt: list[int], sampling: Sampling, seed: int) -> list[int]:
    """Ask the server for one post, and return its token ids."""
    request = {
        "prompt": prompt,
        "n_predict": sampling.max_new_tokens,
        # Driftchain applies temperature and then min-p. The reverse order is faster in llama.cpp, and it gives the
        # same distribution if min_p is raised to the power of the temperature.
        "samplers": ["min_p", "temperature"],
        "temperature": sampling.temperature,
        "min_p": sampling.min_p**sampling.temperature,
        "seed": seed,
        "return_tokens": True,
    }
    return list(_request(port, "/completion", request)["tokens"])


def _is_ready(port: int) -> bool:
    with suppress(OSError):
        return bool(_request(port, "/health").get("status") == "ok")
    return False


def _request(port: int, path: str, body: dict[str, Any] | None = None) -> Any:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        return json.load(connection.getresponse())
