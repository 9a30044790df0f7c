"""Code that brings dtypes of its own runs in float64, close to what it really computes."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from stepwatch.numerics.distances import rounding_errors
from stepwatch.numerics.records import TracePlan
from stepwatch.numerics.torch_recording import TorchRecording

ROWS = np.random.default_rng(0).normal(size=(4, 5, 8)).astype("float32")


def from_a_checkpoint(folder):
    model = nn.Linear(8, 8)
    model.load_state_dict(torch.load(folder / "linear.pt"), assign=True)
    return model, lambda: model(copy.deepcopy(torch.from_numpy(ROWS)))


def pretrained(folder):
    from transformers import AutoModel

    model = AutoModel.from_pretrained(folder, dtype=torch.float32).train()
    return model, lambda: model(torch.randint(16, (2, 5))).last_hidden_state[..., 0]


def recurrent(folder):
    model = nn.LSTM(8, 8, 2, dropout=0.1)
    return model, lambda: model(torch.from_numpy(ROWS))[0]


def convolution(folder):
    model = nn.Conv1d(5, 4, 3)
    return model, lambda: model(torch.from_numpy(ROWS))


def collated_by_a_worker(folder):
    model, loader = nn.Conv1d(5, 4, 3), torch.utils.data.DataLoader(ROWS, 2, num_workers=1)
    return model, lambda: model(next(iter(loader)))


def encoder(folder):
    model = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
    return model, lambda: model(torch.randn(3, 4, 8))[..., 0]


def spectral(folder):
    model = nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
    return model, lambda: torch.fft.rfft(model(torch.rand(4, 8).type(torch.FloatTensor))).abs()


def sparse(folder):
    model = nn.Embedding(16, 8, sparse=True)
    return model, lambda: model(torch.multinomial(torch.rand(16), 4))


def lazy(folder):
    model = nn.Sequential(nn.LazyLinear(8), nn.Tanh(), nn.Linear(8, 8))
    return model, lambda: model(torch.distributions.Normal(0.0, 1.0).sample((4, 8)))


def loose(folder):
    weights = nn.ParameterList()
    matrix = torch.randn(8, 8, requires_grad=True)
    weights.parameters = lambda: [matrix]
    return weights, lambda: torch.as_tensor(ROWS) @ matrix


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    from transformers import BertConfig, BertModel

    folder = tmp_path_factory.mktemp("weights")
    torch.save(nn.Linear(8, 8).state_dict(), folder / "linear.pt")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=16, num_hidden_layers=1, **sizes)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    "make",
    [
        from_a_checkpoint,
        pretrained,
        recurrent,
        convolution,
        collated_by_a_worker,
        encoder,
        spectral,
        sparse,
        lazy,
        loose,
    ],
)
def test_the_two_runs_are_as_far_apart_as_float32_rounds(make, folder):
    traces = []
    for arithmetic in ("own", "float64"):
        recording = TorchRecording(TracePlan(arithmetic, 2, is_frozen=True))
        with recording.patches:
            torch.manual_seed(0)
            model, forward = make(folder)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(2):
                optimizer.zero_grad()
                (loss := forward().square().mean()).backward()
                optimizer.step()
                recording.end_step()
        traces.append(recording.take())
    assert loss.dtype == torch.float64
    errors = rounding_errors(*traces)["gradients"]
    assert len(errors) == 2
    assert all(1e-9 < error < 1e-5 for error in errors)
