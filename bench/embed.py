"""Mean-pooled embeddings of the lines on standard input.

    python -P bench/embed.py MODEL OUT.npy

Without -P, this folder's kernels.py and datasets.py would hide packages that Transformers imports.
"""

import sys

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

BATCH = 64

name, out = sys.argv[1:]
texts = sys.stdin.read().splitlines()
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
X = np.empty((len(texts), model.config.hidden_size), np.float32)
for rows in np.array_split(np.argsort([len(text) for text in texts]), len(texts) // BATCH):
    batch = tokenizer([texts[i] for i in rows], padding=True, return_tensors="pt")
    mask = batch["attention_mask"][:, :, None]
    with torch.inference_mode():
        X[rows] = ((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()
np.save(out, X)
