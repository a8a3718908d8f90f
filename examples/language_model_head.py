"""Fine-tune distilgpt2 for a few steps under autocast, with its prompts masked, beside PyTorch.

Needs the `torch` extra and transformers, and downloads the model (350 MB) from Hugging Face.
Peak memory is read from Linux's /proc.
"""

import multiprocessing
import re
import time
from pathlib import Path
from pydoc_data.topics import topics  # real English that comes with Python

import torch
from transformers import AutoModel, AutoTokenizer

import fastsoftmax.torch

NAME = "distilbert/distilgpt2"
STEPS, BATCH, PROMPT, ANSWER = 4, 4, 128, 128


def peak_mebibytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def batches() -> torch.Tensor:
    """Tokens, as steps x batch x time."""
    text = " ".join(" ".join(topics.values()).split())[:40_000]
    tokens = AutoTokenizer.from_pretrained(NAME)(text, verbose=False).input_ids
    return torch.tensor(tokens[: STEPS * BATCH * (PROMPT + ANSWER)]).view(STEPS, BATCH, -1)


def fine_tune(library: str) -> None:
    module = fastsoftmax.torch if library == "fastsoftmax" else torch.nn.functional
    model = AutoModel.from_pretrained(NAME).eval()  # Without dropout, the losses can be compared.
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    for step, tokens in enumerate(batches()):
        labels = tokens[:, 1:].clone()
        labels[:, : PROMPT - 1] = -100
        start = time.perf_counter()
        with torch.autocast("cpu"):
            hidden = model(tokens[:, :-1]).last_hidden_state
            # PyTorch's function needs flat rows. Ours would take them as they are.
            rows, labels = hidden.flatten(0, 1), labels.flatten()
            loss = module.linear_cross_entropy(rows, model.wte.weight, labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        seconds = time.perf_counter() - start
        print(
            f"{library:12} step {step}  loss {loss.item():.3f}  {seconds:.2f} s  "
            f"peak memory {peak_mebibytes():.0f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    for library in "PyTorch", "fastsoftmax":  # Each has a process, and so a peak, of its own.
        process = multiprocessing.get_context("spawn").Process(target=fine_tune, args=[library])
        process.start()
        process.join()
