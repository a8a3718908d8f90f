"""Softmax regression by mini-batch gradient descent, on the fused linear layer."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastsoftmax as fs

pixels, digits = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(np.float32(pixels / 16), digits, random_state=0)
weight, bias = np.zeros((10, 64), np.float32), np.zeros(10, np.float32)
rng = np.random.default_rng(0)

for epoch in range(1, 31):
    for batch in np.array_split(rng.permutation(len(X)), 20):
        _, _, grad_weight, grad_bias = fs.linear_cross_entropy_grad(
            X[batch], weight, y[batch], bias=bias
        )
        weight -= grad_weight
        bias -= grad_bias
    if epoch % 10 == 0:
        loss = fs.linear_cross_entropy(X, weight, y, bias=bias)
        accuracy = np.mean((X_test @ weight.T + bias).argmax(axis=1) == y_test)
        print(f"epoch {epoch}: training loss {loss:.3f}, held-out accuracy {accuracy:.1%}")
