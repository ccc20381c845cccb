"""The transformer that the cost benchmarks train, with an in-place fault that can be switched on.

As a script it is an ordinary training job, which knows nothing of being measured.
"""

import argparse
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional


class Size(NamedTuple):
    layers: int
    width: int
    batch: int
    tokens: int  # in a sequence


# The medium one has 58 million parameters, and the large one the body of GPT-2 small.
SIZES = {
    "tiny": Size(1, 64, 4, 16),
    "small": Size(2, 64, 8, 32),
    "medium": Size(8, 768, 4, 128),
    "large": Size(12, 768, 4, 256),
}
HEAD_WIDTH, VOCABULARY = 64, 1000
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor, faulty: bool) -> torch.Tensor:
        q, k, v = self.attend(x).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = torch.add(x, self.out(mixed.transpose(1, 2).flatten(2)))
        update: torch.Tensor = self.mlp(x)
        if not faulty:
            return x + update
        x += update
        return x


class Transformer(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, size.width), nn.Linear(size.width, VOCABULARY)
        self.blocks = nn.ModuleList(Block(size.width) for _ in range(size.layers))

    def forward(self, tokens: torch.Tensor, faulty: bool) -> torch.Tensor:
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, faulty)
        logits: torch.Tensor = self.head(x)
        return logits


class Training:
    def __init__(self, size: Size) -> None:
        self.size, self.model = size, Transformer(size).to(DEVICE)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)

    def step(self, faulty: bool) -> float:
        tokens = torch.randint(VOCABULARY, (self.size.batch, self.size.tokens + 1), device=DEVICE)
        loss = functional.cross_entropy(self.model(tokens[:, :-1], faulty).flatten(0, 1), tokens[:, 1:].flatten())
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()  # waits for a GPU


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--faulty-from", type=int, default=1, metavar="STEP")
    parser.add_argument("--anomaly", action="store_true")
    arguments = parser.parse_args()
    torch.autograd.set_detect_anomaly(arguments.anomaly)
    training = Training(SIZES[arguments.size])
    for step in range(1, arguments.steps + 1):
        last_loss = training.step(step >= arguments.faulty_from)
    print(f"loss {last_loss:.3f}")
