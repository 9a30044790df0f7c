"""Repositories as they are before `stepwatch init`."""

from tests.repos import Repo

LANGUAGE_MODEL = """
    from dataclasses import dataclass

    import torch
    from torch import nn


    @dataclass
    class NetConfig:
        vocab_size: int = 100_000
        n_layer: int = 48
        n_embd: int = 4096


    class Block(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.mix = nn.Linear(config.n_embd, config.n_embd)

        def forward(self, x):
            return x + torch.relu(self.mix(x))


    class Net(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.embed = nn.Embedding(config.vocab_size, config.n_embd)
            self.blocks = nn.Sequential(*[Block(config) for _ in range(config.n_layer)])
            self.head = nn.Linear(config.n_embd, config.vocab_size)

        def forward(self, tokens, targets):
            logits = self.head(self.blocks(self.embed(tokens)))
            return logits, nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
"""


def new_project(path, files):
    repo = Repo(path)
    repo.write(dict.fromkeys([".gitignore", "asv.conf.json", "benchmarks/__init__.py"]))
    (path / "benchmarks").rmdir()
    repo.commit(files)
    return repo


def snapshot(repo):
    names = repo.git("ls-files", "-z", "--cached", "--others").split("\0")
    return {name: (repo.path / name).read_bytes() for name in names if name}
