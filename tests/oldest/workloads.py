"""Runs each workload once in the Python that it is given to, and prints the figures as JSON."""

import json

import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

from stepwatch import Inference, SimulatedStep, TrainStep
from stepwatch.workloads.compiling.causal import keep_causal_attention
from stepwatch.workloads.reference.generate import Generate
from stepwatch.workloads.reference.simulate import Simulate
from stepwatch.workloads.reference.train import Train
from stepwatch_reference.finite_guard import check_fused


class Infer(Inference):
    def make_model(self):
        return nn.Linear(4, 4)

    def make_inputs(self):
        return torch.ones(2, 4)


class Compiled(TrainStep):
    vocab_size = 8

    def make_model(self):
        return torch.compile(nn.Embedding(8, 8), backend="eager")

    def make_batch(self, index):
        tokens = torch.zeros(2, 4 if index < 5 else 6, dtype=torch.long)
        return tokens, tokens


class Counted(SimulatedStep, Compiled):
    dtype = "bfloat16"


def figures(workload, *names):
    try:
        workload.setup()
        workload._warm_up_for(names)
        sample = workload.sample(names)
    except NotImplementedError as skip:
        return str(skip)
    finally:
        workload.teardown()
    return {name: getattr(sample[name], "reason", sample[name]) for name in names}


check_fused([torch.ones(2)])
qwen = {"model": "qwen3", "backend": "cpu"}
small = qwen | {"preset": "small"}
found = {
    "train": figures(Train(**qwen, loss_steps=2), "step_time", "peak_memory", "loss"),
    "causal": keep_causal_attention(LlamaForCausalLM(LlamaConfig(8, 32, 8, 1, 2))),
    "generate": figures(Generate(**qwen), "generation_time", "cache_error"),
    "infer": figures(Infer(backend="cpu"), "latency", "output"),
    "compiled": figures(Compiled(backend="cpu"), "graph_breaks", "recompiles", "compile_time"),
    "counted": figures(Counted(), "flops", "peak_memory"),
    "ddp": figures(Simulate(**small, world_size=2), "flops", "collective_bytes"),
    "fsdp": figures(Simulate(**small, world_size=2, parallel="fsdp"), "flops", "collective_bytes"),
}
print(json.dumps(found))
