"""Trains a transformer, and prints last, as JSON, each step's seconds and the peak memory after it."""

import argparse
import json
import resource
import socket
import time
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional

# Layers, width, sequences in a batch, tokens in a sequence. The large one has the body of GPT-2 small.
SIZES = {"small": (2, 64, 8, 32), "large": (12, 768, 4, 256)}
HEAD_WIDTH, VOCABULARY = 64, 1000


class Block(nn.Module):
    def __init__(self, width: int, faulty: bool) -> None:
        super().__init__()
        self.faulty = faulty
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.attend(x).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = torch.add(x, self.out(mixed.transpose(1, 2).flatten(2)))
        update: torch.Tensor = self.mlp(x)
        if not self.faulty:
            return x + update
        x += update
        return x


def turns(port: int) -> Iterator[None]:
    """Asks the benchmark before each step, until it hangs up."""
    with socket.create_connection(("127.0.0.1", port)) as benchmark:
        while benchmark.send(b"?") and benchmark.recv(1):
            yield


def train(size: str, port: int, faulty: bool) -> dict[str, object]:
    layers, width, batch, length = SIZES[size]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    blocks = (Block(width, faulty) for _ in range(layers))
    model = nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.Linear(width, VOCABULARY)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    seconds, peaks = [], []
    for _ in turns(port):
        started, tokens = time.perf_counter(), torch.randint(VOCABULARY, (batch, length + 1), device=device)
        loss = functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()  # waits for a GPU
        seconds.append(round(time.perf_counter() - started, 5))
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        peaks.append(round((torch.cuda.max_memory_allocated() if device == "cuda" else resident) / 2**20, 1))
    weights = sum(parameter.nbytes for parameter in model.parameters()) / 2**20
    return {"device": device, "weights": weights, "seconds": seconds, "peaks": peaks}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("port", type=int)
    parser.add_argument("--faulty", action="store_true")
    parser.add_argument("--anomaly", action="store_true")
    arguments = parser.parse_args()
    torch.autograd.set_detect_anomaly(arguments.anomaly)
    print(json.dumps(train(arguments.size, arguments.port, arguments.faulty)))
