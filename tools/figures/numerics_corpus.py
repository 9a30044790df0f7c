"""Three training scripts, with harmless rewrites and small bugs for each.

A bug's own edit is the last in its list, and a harmless rewrite may come with it. All are
model-labelled.
"""

import pickle
import random

from tools.figures.inputs import Edit

CONV = """\
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.gate = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        inner = self.second(F.relu(self.norm(self.first(x))))
        return x + self.gate * inner


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        self.blocks = nn.Sequential(Block(8), Block(8))
        self.drop = nn.Dropout(0.1)
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        x = self.blocks(F.max_pool2d(self.stem(x), 2))
        return self.head(self.drop(x.mean((2, 3))))


rng = np.random.default_rng()
images = torch.from_numpy(rng.normal(size=(64, 3, 12, 12)).astype("float32"))
labels = torch.from_numpy(rng.integers(4, size=64))
model = Net()
loader = DataLoader(TensorDataset(images, labels), batch_size=16, shuffle=True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, gamma=0.5)
for epoch in range(4):
    model.train()
    for x, y in loader:
        x = (x - 0.1) / 0.9
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    schedule.step()
    model.eval()
    with torch.no_grad():
        print(epoch, (model(images).argmax(1) == labels).float().mean().item())
"""

TRAINER = """\
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

config = LlamaConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    rms_norm_eps=1e-6,
    attn_implementation="sdpa",
)
model = LlamaForCausalLM(config)
rows = torch.randint(64, (96, 12))
data = [{"input_ids": row, "labels": row} for row in rows]
arguments = TrainingArguments(
    "out",
    per_device_train_batch_size=8,
    gradient_accumulation_steps=1,
    learning_rate=1e-3,
    warmup_steps=2,
    weight_decay=0.01,
    adam_beta2=0.999,
    adam_epsilon=1e-8,
    max_grad_norm=0.5,
    max_steps=8,
    optim="adamw_torch",
    save_strategy="no",
    report_to=[],
    use_cpu=True,
)
Trainer(model, arguments, train_dataset=data).train()
"""

NANOGPT = (
    "train.py config/train_shakespeare_char.py --device=cpu --compile=False --eval_iters=1 "
    "--block_size=16 --batch_size=4 --n_layer=2 --n_head=2 --n_embd=32 --warmup_iters=4 "
    "--max_iters=9 --lr_decay_iters=9 --eval_interval=5 --gradient_accumulation_steps=2"
)


_TOKENS = "".join(f"{chr(token)}\0" for token in random.Random(0).choices(range(65), k=10_000))
_DATA = {
    "data/shakespeare_char/train.bin": _TOKENS,  # of 16 bits each
    "data/shakespeare_char/val.bin": _TOKENS,
    "data/shakespeare_char/meta.pkl": pickle.dumps({"vocab_size": 65}, protocol=0).decode(),
}
SUBJECTS = {  # the files to add, and the command
    "nanogpt": (_DATA, NANOGPT),
    "trainer": ({"train.py": TRAINER}, "train.py"),
    "conv": ({"train.py": CONV}, "train.py"),
}


def model(old: str, new: str) -> list[Edit]:
    return [Edit("model.py", old, new)]


def script(old: str, new: str) -> list[Edit]:
    return [Edit("train.py", old, new)]


LINEAR = "nn.Linear(config.n_embd, {}config.n_embd, bias=config.bias)"
SPLIT = [
    *model(
        f"self.c_attn = {LINEAR.format('3 * ')}",
        "\n        ".join(
            f"self.{name} = {LINEAR.format('')}" for name in ("key", "query", "value")
        ),
    ),
    *model(
        "q, k, v  = self.c_attn(x).split(self.n_embd, dim=2)",
        "k, q, v = self.key(x), self.query(x), self.value(x)",
    ),
]
EAGER = model("self.flash = hasattr(", "self.flash = False and hasattr(")
OWN_NORM = model(
    "return F.layer_norm(input, self.weight.shape, self.weight, self.bias, 1e-5)",
    "centred = input - input.mean(-1, keepdim=True)\n"
    "        variance = centred.square().mean(-1, keepdim=True)\n"
    "        return centred * torch.rsqrt(variance + 1e-5) * self.weight",
)
FIRST, SECOND = (line + "\n" for line in CONV.splitlines() if "Conv2d(width" in line)
SWAPPED = [*script(FIRST, ""), *script(SECOND, SECOND + FIRST)]
MICRO_BATCHES = [
    *script("batch_size=8", "batch_size=2"),
    *script("accumulation_steps=1", "accumulation_steps=4"),
]

HARMLESS = {
    "nanogpt": {
        "eager attention": EAGER,
        "split projections": SPLIT,
        "handwritten norm": OWN_NORM,
        "renamed layer": [
            *model("self.c_fc    =", "self.up ="),
            *model("self.c_fc(x)", "self.up(x)"),
        ],
        "handwritten GELU": model("self.gelu(x)", "0.5 * x * (1 + torch.erf(x * 0.70710678))"),
        "checkpointing": model(
            "x = block(x)", "x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)"
        ),
        "fused optimizer": model("fused_available and device_type == 'cuda'", "fused_available"),
        "longer evaluation": script("for k in range(eval_iters):", "for k in [0, 0, 0]:"),
        "scaled gradients": [
            *script("loss = loss / gradient_accumulation_steps", "pass"),
            *script(
                "    if grad_clip != 0.0:",
                "    for p in model.parameters():\n"
                "        p.grad /= gradient_accumulation_steps\n    if grad_clip != 0.0:",
            ),
        ],
    },
    "trainer": {
        "eager attention": script('"sdpa"', '"eager"'),
        "micro-batches": MICRO_BATCHES,
        "fused optimizer": script('"adamw_torch"', '"adamw_torch_fused"'),
        "checkpointing": script("use_cpu=True,", "use_cpu=True,\n    gradient_checkpointing=True,"),
        "data first": [
            *script("rows = torch.randint(64, (96, 12))\n", ""),
            *script("config = Llama", "rows = torch.randint(64, (96, 12))\nconfig = Llama"),
        ],
    },
    "conv": {
        "order of construction": SWAPPED,
        "channels last": script("Net()\n", "Net().to(memory_format=torch.channels_last)\n"),
        "pooling layer": script("x.mean((2, 3))", "F.adaptive_avg_pool2d(x, 1).flatten(1)"),
        "foreach": script("weight_decay=1e-4", "weight_decay=1e-4, foreach=True"),
        "loss in two parts": script(
            "F.cross_entropy(model(x), y)", "F.nll_loss(model(x).log_softmax(1), y)"
        ),
        "head as a convolution": [
            *script("nn.Linear(8, 4)", "nn.Conv2d(8, 4, 1)"),
            *script("x.mean((2, 3))))", "x.mean((2, 3), keepdim=True))).flatten(1)"),
        ],
        "loader with a worker": script("shuffle=True", "shuffle=True, num_workers=1"),
    },
}

BUGS = {
    "nanogpt": {
        "norm's epsilon": EAGER + model("self.bias, 1e-5)", "self.bias, 1.1e-5)"),
        "approximate GELU": SPLIT + model("nn.GELU()", "nn.GELU('tanh')"),
        "epsilon in a rewrite": OWN_NORM + model("variance + 1e-5", "variance + 1e-6"),
        "decay on norms": OWN_NORM
        + model("nodecay_params, 'weight_decay': 0.0", "nodecay_params, 'weight_decay': 0.01"),
        "undivided loss": EAGER + script("loss = loss / gradient_accumulation_steps", "pass"),
        "late schedule": EAGER + script("math.pi * decay_ratio", "3 * decay_ratio"),
        "shifted targets": EAGER + script("data[i+1:i+1+block_size]", "data[i:i+block_size]"),
        "stuck in evaluation": EAGER + script("    model.train()\n", ""),
        "initial scale": SPLIT
        + model("math.sqrt(2 * config.n_layer)", "math.sqrt(config.n_layer)"),
        "norm in bfloat16": EAGER
        + model("F.layer_norm(input,", "F.layer_norm(input.bfloat16().float(),"),
    },
    "trainer": {
        "norm's epsilon": script('"sdpa"', '"eager"') + script("eps=1e-6", "eps=1e-5"),
        "beta2": MICRO_BATCHES + script("beta2=0.999", "beta2=0.99"),
        "Adam's epsilon": script("epsilon=1e-8", "epsilon=1e-7"),
        "clipping": script('"sdpa"', '"eager"') + script("norm=0.5", "norm=0.6"),
        "warm-up": script("warmup_steps=2", "warmup_steps=3"),
    },
    "conv": {
        "norm's momentum": SWAPPED
        + script("BatchNorm2d(width)", "BatchNorm2d(width, momentum=0.9)"),
        "activation behind a gate": SWAPPED + script("F.relu(", "F.leaky_relu("),
        "normalised data": SWAPPED + script("/ 0.9", "/ 0.91"),
        "stuck after an epoch": script("    model.train()\n", ""),
        "schedule": SWAPPED + script("gamma=0.5", "gamma=0.4"),
        "dropout's rate": script("Dropout(0.1)", "Dropout(0.15)"),
        "detached branch": SWAPPED + script("self.first(x)", "self.first(x.detach())"),
    },
}
