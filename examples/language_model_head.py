"""One training step on distilgpt2's 50257 x 768 head, beside PyTorch.

Needs the `torch` extra and transformers, and downloads the model (350 MB) from Hugging Face.
Peak memory is read from Linux's /proc.
"""

import re
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics  # real English that comes with Python

import torch
from transformers import AutoModel, AutoTokenizer

import fastsoftmax.torch

NAME = "distilbert/distilgpt2"
text = " ".join(" ".join(topics.values()).split())[:20_000]
tokens = torch.tensor(AutoTokenizer.from_pretrained(NAME)(text, verbose=False).input_ids[:2049])
model = AutoModel.from_pretrained(NAME).eval()
with torch.no_grad():
    hidden = model(tokens[:-1].view(4, 512)).last_hidden_state.flatten(0, 1).requires_grad_()
head, following = model.wte.weight, tokens[1:]


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def gradients(name: str, loss_function: Callable[..., torch.Tensor]) -> tuple[torch.Tensor, ...]:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = mebibytes("VmRSS"), time.perf_counter()
    loss = loss_function(hidden, head, following)
    grads = torch.autograd.grad(loss, (hidden, head))
    seconds, peak = time.perf_counter() - start, mebibytes("VmHWM") - before
    print(f"{name:12} loss {loss.item():.5f}  {seconds:.2f} s  peak memory {peak:.0f} MiB")
    return grads


theirs = gradients("PyTorch", torch.nn.functional.linear_cross_entropy)
ours = gradients("fastsoftmax", fastsoftmax.torch.linear_cross_entropy)
for name, a, b in zip(["hidden states", "head"], ours, theirs, strict=True):
    print(f"gradient of the {name}: relative difference {(a - b).norm() / b.norm():.1e}")

with torch.no_grad():
    head -= 1e-4 * ours[1]
    after = fastsoftmax.torch.linear_cross_entropy(hidden, head, following)
print(f"loss after the step: {after:.5f}")
