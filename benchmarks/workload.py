"""Trains a transformer, and prints last, as JSON, each step's seconds and the peak memory after it."""

import argparse
import json
import resource
import socket
import time
from collections.abc import Iterator

import torch
from transformer import DEVICE, SIZES, Training


def turns(port: int) -> Iterator[None]:
    """Asks the benchmark before each step, until it hangs up."""
    with socket.create_connection(("127.0.0.1", port)) as benchmark:
        while benchmark.send(b"?") and benchmark.recv(1):
            yield


def train(size: str, port: int, faulty: bool) -> dict[str, object]:
    training, seconds, peaks = Training(SIZES[size]), [], []
    for _ in turns(port):
        started = time.perf_counter()
        training.step(faulty)
        seconds.append(round(time.perf_counter() - started, 5))
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        peaks.append(round((torch.cuda.max_memory_allocated() if DEVICE == "cuda" else resident) / 2**20, 1))
    weights = sum(parameter.nbytes for parameter in training.model.parameters()) / 2**20
    return {"device": DEVICE, "weights": weights, "seconds": seconds, "peaks": peaks}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("port", type=int)
    parser.add_argument("--faulty", action="store_true")
    parser.add_argument("--anomaly", action="store_true")
    arguments = parser.parse_args()
    torch.autograd.set_detect_anomaly(arguments.anomaly)
    print(json.dumps(train(arguments.size, arguments.port, arguments.faulty)))
