"""Train softmax regression on handwritten digits, and time the kernels beside NumPy."""

import time
import timeit
from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastsoftmax as fs
from fastsoftmax import reference

fs.show_config()

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
model = fs.SoftmaxClassifier()
start = time.perf_counter()
model.fit(X_train, y_train)
print(f"\nDigits: fitted {len(X_train)} images in {1e3 * (time.perf_counter() - start):.0f} ms")
print(f"Held-out accuracy: {model.score(X_test, y_test):.1%}\n")

rng = np.random.default_rng(0)
print(f"{'float32':32}{'fastsoftmax':>14}{'NumPy':>12}")
for rows, classes in [(10_000, 10), (256, 1000)]:
    logits, labels = (
        rng.standard_normal((rows, classes), np.float32),
        rng.integers(classes, size=rows),
    )
    for name, args in [("softmax", [logits]), ("cross_entropy_grad", [logits, labels])]:
        ours, numpy = (
            min(timeit.repeat(partial(getattr(module, name), *args), number=20, repeat=10))
            / 20
            * 1e6
            for module in (fs, reference)
        )
        print(f"{f'{name} {rows}x{classes}':32}{ours:11.0f} us{numpy:9.0f} us{numpy / ours:7.1f}x")
