import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastsoftmax as fs


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        fs.SoftmaxClassifier(0.1),
        fs.SoftmaxClassifier(l1_ratio=1, fit_intercept=False),
        fs.SoftmaxClassifierCV([0.1, 1], cv=2),
    ],
)
def test_the_twin_predicts_alike_and_stands_alone(model, classes):
    X, y = load_wine(return_X_y=True, as_frame=True)
    twin = model.fit(X, np.array(list("abc"))[y % classes]).to_sklearn()
    assert type(twin) is LogisticRegression and b"fastsoftmax" not in pickle.dumps(twin)
    assert_allclose(twin.predict_proba(X), model.predict_proba(X), atol=1e-12)
    assert_array_equal(twin.predict(X), model.predict(X))
    assert list(twin.feature_names_in_) == list(X) and not np.shares_memory(twin.coef_, model.coef_)


def test_an_unfitted_model_has_no_twin():
    with pytest.raises(NotFittedError):
        fs.SoftmaxClassifier().to_sklearn()


@pytest.mark.parametrize("classes", [2, 3])
def test_a_pipeline_through_onnx(classes):
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    X, y = load_wine(return_X_y=True)
    X = X.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), fs.SoftmaxClassifier(0.1)).fit(X, y % classes)
    exported = make_pipeline(*pipeline[:-1], pipeline[-1].to_sklearn())
    graph = skl2onnx.to_onnx(exported, X[:1], options={"zipmap": False})
    labels, probabilities = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})
    assert_allclose(probabilities, pipeline.predict_proba(X), atol=1e-5)
    assert_array_equal(labels, pipeline.predict(X))
