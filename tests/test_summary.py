"""Standard errors and marginal effects, beside Stata's table and statsmodels."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from statsmodels.discrete.tests.results.results_discrete import Anes

import fastsoftmax as fs

MODELS = [fs.SoftmaxClassifier, fs.ProbitClassifier]
ARRAYS = ["coef", "std_err", "marginal_effects", "marginal_std_err"]
NUMBERS = ["log_likelihood", "null_log_likelihood", "lr_p_value", "aic", "bic", "pseudo_r2"]
KINDS = ["hessian", "robust", "clustered"]


def data(rows=400, columns=3, classes=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + rng.standard_normal((rows, 1))
    outputs = X @ rng.standard_normal((columns, classes)) / 2
    return X, (outputs + rng.gumbel(size=outputs.shape)).argmax(axis=1)


def summary(X, y, weights=None, model=fs.SoftmaxClassifier, kind="hessian", groups=None, **given):
    options = {"covariance": "hessian" if kind == "hessian" else "robust"}
    options |= {"groups": groups if kind == "clustered" else None, "base": given.pop("base", None)}
    return model(np.inf, **given).fit(X, y, weights).summary(X, y, weights, **options)


def assert_same(a, b, rtol=1e-6):
    for name in ARRAYS + NUMBERS:
        assert_allclose(getattr(a, name), getattr(b, name), rtol, 1e-12, err_msg=name)


def test_statas_table_for_anes96():
    anes, stata = sm.datasets.anes96.load_pandas(), Anes.mnlogit_basezero
    stata = stata() if callable(stata) else stata
    found = summary(anes.exog, anes.endog)
    assert_allclose(np.roll(found.coef, -1, 1).T, stata.params, 1e-6, 1e-8)
    assert_allclose(np.roll(found.std_err, -1, 1).T, stata.bse, 1e-6)
    assert_allclose(found.log_likelihood, stata.llf, 1e-10)
    assert_allclose(found.null_log_likelihood, stata.llnull, 1e-10)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["MNLogit", "Logit", "Probit"])
@pytest.mark.filterwarnings("ignore")
def test_statsmodels(name, kind):
    (X, y), groups = data(classes=4 if name == "MNLogit" else 2), np.arange(400) % 37
    cluster = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    options = {"hessian": {}, "robust": {"cov_type": "HC0"}, "clustered": cluster}[kind]
    theirs = getattr(sm, name)(y, sm.add_constant(X)).fit(disp=0, tol=1e-12, **options)
    found = summary(X, y, None, MODELS[name == "Probit"], kind, groups)
    names = {"coef": "params", "std_err": "bse", "z": "tvalues", "p_value": "pvalues"}
    names |= dict(
        zip(NUMBERS, ["llf", "llnull", "llr_pvalue", "aic", "bic", "prsquared"], strict=True)
    )
    for mine, other in names.items():
        assert_allclose(
            np.squeeze(getattr(found, mine)), np.transpose(getattr(theirs, other)), 1e-6
        )
    assert_allclose(found.covariance, theirs.cov_params(), 1e-6, 1e-12)
    assert_allclose(found.conf_int(0.9).squeeze(), theirs.conf_int(0.1), 1e-6)
    effects, shown = theirs.get_margeff(), slice(None) if name == "MNLogit" else 1
    assert_allclose(found.marginal_effects[shown], effects.margeff.T, 1e-6)
    assert_allclose(found.marginal_std_err[shown], effects.margeff_se.T, 1e-5)


@pytest.mark.parametrize("classes", [3, 6])
def test_probit_against_differences(isa, classes):
    X, y = data(150, 2, classes)
    found, design = summary(X, y, model=fs.ProbitClassifier), np.c_[np.ones(len(X)), X]
    steps = 1e-3 * np.eye(found.coef.size).reshape(-1, *found.coef.shape)

    def log_p(coef, shift=0):
        return fs.log_probit(np.c_[np.zeros(len(X)), (design + shift) @ coef.T])

    def loss(coef):
        return -log_p(coef)[np.arange(len(y)), y].sum()

    def slopes(function):
        return lambda at: np.array([function(at + h) - function(at - h) for h in steps]) / 2e-3

    def effects(coef):
        moves = [np.exp(log_p(coef, h)) - np.exp(log_p(coef, -h)) for h in 1e-3 * np.eye(3)[1:]]
        return np.mean(moves, axis=1).T / 2e-3

    assert_allclose(slopes(loss)(found.coef), 0, atol=1e-4)
    hessian = slopes(slopes(loss))(found.coef)
    assert_allclose(np.linalg.inv(found.covariance), hessian, atol=3e-6 * hessian.max())
    assert_allclose(found.marginal_effects, effects(found.coef), atol=1e-6)
    J = slopes(effects)(found.coef)
    variances = np.einsum("akj,ab,bkj->kj", J, found.covariance, J)
    assert_allclose(found.marginal_std_err, np.sqrt(variances), 1e-4)


def test_probit_intervals_cover_the_truth():
    rng, covered = np.random.default_rng(0), []
    truth = rng.standard_normal((3, 3)) / 2
    for _ in range(120):
        X = rng.standard_normal((300, 2))
        outputs = np.c_[np.zeros(300), truth[:, 0] + X @ truth[:, 1:].T]
        y = (outputs + rng.standard_normal(outputs.shape)).argmax(axis=1)
        limits = summary(X, y, model=fs.ProbitClassifier).conf_int()
        covered.append((limits[..., 0] < truth) & (truth < limits[..., 1]))
    assert 0.93 < np.mean(covered) < 0.97


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", MODELS)
def test_weights_and_counts_are_frequencies(model, kind):
    (X, _), groups = data(60), np.arange(60) % 13
    counts = np.random.default_rng(1).integers(3, size=(60, 4))
    rows, labels = np.indices(counts.shape).reshape(2, -1)
    copies, y = rows.repeat(counts.ravel()), labels.repeat(counts.ravel())
    expected = summary(X[copies], y, None, model, kind, groups[copies])
    assert_same(summary(X[rows], labels, counts.ravel(), model, kind, groups[rows]), expected)
    for matrix in counts, sparse.csr_array(counts):
        assert_same(summary(X, matrix, None, model, kind, groups, counts=True), expected)


@pytest.mark.filterwarnings("ignore")
def test_a_row_of_probabilities_is_one_observation():
    X, _ = data()
    shares = fs.softmax(np.c_[X[:, 0], np.random.default_rng(1).standard_normal(len(X))])
    theirs = sm.GLM(shares[:, 1], sm.add_constant(X), sm.families.Binomial()).fit(cov_type="HC0")
    assert_allclose(summary(X, shares, kind="robust").std_err[0], theirs.bse, 1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["csr", "float32", "dask"])
def test_other_forms_of_the_same_data(form, kind):
    X, y = data(9000, 20, 5)  # enough for several blocks
    X, groups = X.astype(np.float32).astype(float), np.char.mod("g%d", np.arange(len(y)) % 700)
    expected = summary(X, y, kind=kind, groups=groups)
    if form == "dask":
        X, y = (pytest.importorskip("dask.array").from_array(a, 2500) for a in (X, y))
    else:
        X = sparse.csr_array(X) if form == "csr" else X.astype(form)
    assert_same(summary(X, y, kind=kind, groups=groups), expected, 1e-5)


def test_clusters_of_one_row_give_the_plain_sandwich():
    X, y = data(9000, 20, 5)
    assert_same(summary(X, y, kind="clustered", groups=range(9000)), summary(X, y, kind="robust"))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_offsets_scales_and_nearly_dependent_columns(model, form):
    X, y = data()
    X = np.round(X * 1024) / 1024  # so that the changes below are exact
    plain, moved = (
        summary(X, y, model=model),
        summary(form(X * [1, 2**-30, 1] + [1e8, 0, 0]), y, model=model),
    )
    assert_allclose(moved.std_err[:, 1:] * [1, 2**-30, 1], plain.std_err[:, 1:], 1e-6)
    assert_allclose(moved.marginal_std_err * [1, 2**-30, 1], plain.marginal_std_err, 1e-6)
    start = 1.7e9 + 2**20 * X[:, 0]
    spans = summary(form(np.c_[start, start + X[:, 1], X[:, 2]]), y, model=model)
    assert_allclose(spans.std_err[:, 2:], plain.std_err[:, 2:], 1e-5)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("far", [[1e8, 0, 0], [999999999] * 3, [0, 0, -1e15]])
def test_a_far_row_that_costs_nothing_changes_nothing(model, far):
    X, y = data(classes=2)
    label = model(np.inf).fit(X, y).predict([far])
    found, plain = (
        summary(np.r_[X, [far]], np.r_[y, label], model=model),
        summary(X, y, model=model),
    )
    assert_allclose([found.coef, found.std_err], [plain.coef, plain.std_err], 1e-6)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("weight", [1e-4, 1e-6, 1e-9])
def test_light_rows_can_separate_too(model, weight):
    X, y = data(300, 3, 5)
    flag = (y > 0) & (np.arange(len(y)) < 20)
    arguments = np.c_[X, flag], y, np.where(flag, weight, 1)
    with pytest.warns(ConvergenceWarning, match="separation"):
        fitted = model(np.inf).fit(*arguments)
    with pytest.raises(ValueError, match="separation"):
        fitted.summary(*arguments)


def test_names_and_labels_of_other_kinds():
    X, y = data(columns=2, classes=3)
    days = pd.to_datetime(y, unit="D").to_numpy("M8[ns]")
    found = summary(pd.DataFrame(X, columns=[1, 0]), days, base=pd.Timestamp("1970-01-02"))
    assert "against class 1970-01-02" in str(found)
    assert found.to_frame().loc[(pd.Timestamp(0), 1), "coef"] == found.coef[0, 1]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("classes", [2, 4])
def test_another_base(model, classes):
    X, y = data(classes=classes)
    first, second = summary(X, y, model=model), summary(X, y, model=model, base=1)
    assert_allclose(second.coef[0], -first.coef[0], 1e-6)
    assert_allclose(second.std_err[0], first.std_err[0], 1e-6)
    assert_allclose(second.marginal_std_err, first.marginal_std_err, 1e-6)


def test_without_an_intercept():
    X, y = data()
    plain, own = summary(X, y), summary(sm.add_constant(X), y, fit_intercept=False)
    assert_allclose(own.std_err[:, 1:], plain.std_err, 1e-6)
    assert_allclose([getattr(own, n) for n in NUMBERS], [getattr(plain, n) for n in NUMBERS], 1e-6)
    none = summary(X, y, fit_intercept=False)
    assert np.isnan(none.std_err[:, 0]).all() and "intercept" not in str(none)
    assert_allclose(none.null_log_likelihood, -len(y) * np.log(4))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_what_would_mislead_is_refused():
    X, y = data()
    X = pd.DataFrame(X, columns=["age", "pay", "size"])
    model = fs.SoftmaxClassifier(np.inf).fit(X, y)
    group, single = np.arange(len(y)) % 3, (50 + 5 * X).to_numpy(np.float32)
    for call, message in [
        (lambda: fs.SoftmaxClassifier().fit(X, y).summary(X, y), r"C=np\.inf"),
        (lambda: summary(X, y, class_weight="balanced"), "class_weight"),
        (lambda: summary(X, y, y != 2), r"classes \[2\] have no weight"),
        (lambda: summary(X.assign(both=X.age - 3 * X["size"]), y), r"'both' .* \['age', 'size'\]"),
        (lambda: summary(X.assign(a=X.age > 0, b=X.age <= 0), y), r"'b' .* \['a'\] and the inter"),
        (lambda: summary(X.assign(year=2024), y), "'year' is constant"),
        (lambda: summary(X.assign(later=X.age + 1e12), y), r"'later' .* \['age'\]"),
        (lambda: model.summary(X[1:], y[1:]), "fitted with"),
        (lambda: model.summary(X, np.roll(y, 1)), "fitted with"),
        (lambda: model.summary(X, y, np.full(len(y), 2)), "fitted with"),
        (lambda: model.summary(X, y % 3), "fitted with"),
        (lambda: model.summary(X.iloc[:, ::-1], y), "feature names"),
        (lambda: model.summary(X, y, base=9), "base is 9"),
        (lambda: model.summary(X, y, covariance="HC3"), "covariance must"),
        (lambda: model.summary(X, y, groups=y), "covariance='robust'"),
        (lambda: model.summary(X, y, covariance="robust", groups=0 * y), "one cluster"),
        (
            lambda: summary(np.eye(3)[group][:, 1:], y, kind="clustered", groups=group),
            "one cluster",
        ),
        (lambda: summary(np.c_[single, single.sum(1)], y), r"'x3' .* \['x0', 'x1', 'x2'\]"),
        (lambda: model.summary(X, y, covariance="robust", groups=["a", np.nan] * 200), "missing"),
        (lambda: model.summary(X, y, covariance="robust", groups=y[1:]), "groups has shape"),
        (lambda: model.summary(X, y, covariance="robust", groups=y * np.nan), "groups contains"),
        (lambda: model.summary(X, y).conf_int(95), "level"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_same(model.summary(X[::-1], y[::-1]), model.summary(X, y))
    with pytest.raises(NotFittedError):
        fs.SoftmaxClassifier(np.inf).summary(X, y)


@pytest.mark.parametrize("model", MODELS)
def test_fits_without_an_optimum_are_refused(model):
    X, y = data()
    flag = (y == 1) & (np.arange(len(y)) < 20)
    for columns, options, message in [
        (np.c_[X, flag], {}, "separation"),
        (np.c_[X, y], {}, "separation"),
        (X, {"max_iter": 1}, "did not converge"),
    ]:
        with pytest.warns(ConvergenceWarning):
            fitted = model(np.inf, **options).fit(columns, y)
        with pytest.raises(ValueError, match=message):
            fitted.summary(columns, y)


def test_a_covariance_that_cannot_fit_is_refused():
    X, y = sparse.eye_array(4, 10**6, format="csr")[[0, 0, 1, 1]], [0, 1, 0, 1]
    with pytest.raises(MemoryError, match="too large for a summary"):
        summary(X, y)


def test_memory_does_not_grow_with_the_rows():
    peaks = []
    for rows in 30_000, 120_000:
        X, y = data(rows, 20, 5)
        model = fs.SoftmaxClassifier(np.inf).fit(X, y)
        tracemalloc.start()
        model.summary(X, y, covariance="robust")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 90_000 * 8 * 8  # a few numbers for each row, as in a fit


def test_tables_and_frames():
    X, y = data(classes=3)
    names = ["age", "a <very> long name " * 9, "pay"]
    X, y = pd.DataFrame(X * [1, 1e-100, 1e9], columns=names), np.array(["bus", "car", "tram"])[y]
    found = pickle.loads(pickle.dumps(summary(X, y, base="car")))
    for table in found, found.table(odds_ratios=True), found.table(0.9, marginal=True):
        assert max(map(len, str(table).splitlines())) <= 100
        assert all(word in str(table) for word in ("class bus", "class tram", "pay"))
        assert "&lt;very&gt;" in table._repr_html_()
    frame, odds = found.to_frame(), found.to_frame(odds_ratios=True)
    assert frame.loc[("tram", "pay"), "std_err"] == found.std_err[1, 3]
    assert_allclose(odds.loc[("bus", "age"), ["low", "high"]], np.exp(found.conf_int()[0, 1]))
    assert_allclose(found.to_frame(marginal=True)["effect"], found.marginal_effects.ravel())
    with pytest.raises(ValueError, match="odds ratios"):
        summary(X, y, model=fs.ProbitClassifier).table(odds_ratios=True)
