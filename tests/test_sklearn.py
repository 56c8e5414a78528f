"""The scikit-learn estimators."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import kdearray as ka
from kdearray.sklearn import KernelDensity, KernelDensityClassifier

rng = np.random.default_rng(0)
SHARES, QUERIES = rng.beta(2, 4, size=(90, 3)), rng.beta(2, 4, size=(12, 3))
LABELS = np.repeat(["a", "b", "c"], [45, 30, 15])
COUNTS, IMPORTANCES = rng.integers(0, 5, size=90), rng.uniform(size=90)
FACTORS = rng.uniform(0.5, 2, size=90)
# The first part is zero in every third row, and in all those of class "c".
SPARSE = SHARES * np.c_[(np.arange(90) % 3 > 0) & (LABELS != "c"), np.ones((90, 2))]
EDGES = np.r_[QUERIES, QUERIES * [0, 1, 1]]
FACES, REPLACE = ka.Simplex(zeros="faces"), ka.Simplex(zeros="replace")

both = pytest.mark.parametrize("estimator", [KernelDensity, KernelDensityClassifier])
each_option = pytest.mark.parametrize(
    ("columns", "options"),
    [
        (1, {}),
        (2, {}),
        (1, {"bandwidth": "likelihood-cv"}),
        (2, {"bandwidth": [0.1, 0.2], "kernel": "biweight", "tolerance": 0}),
        (2, {"covariance": [[0.02, 0.01], [0.01, 0.03]]}),
        (2, {"bandwidth": "scott", "support": (0, 1), "boundary": "probit"}),
        (1, {"support": (0, 1), "adaptive": True}),
        (3, {"support": ka.Simplex(measure="aitchison")}),
        (3, {"kernel": "dirichlet"}),
        (2, {"kernel": "beta"}),
        (1, {"kernel": "gamma"}),
        (2, {"support": [ka.Periodic(0, 0.5), (0, None)]}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else None,
)
each_way_with_zeros = pytest.mark.parametrize(
    "options",
    [
        {"support": REPLACE},
        {"support": FACES},
        {"support": FACES, "adaptive": True},
        {"kernel": "dirichlet"},
        {"kernel": "beta"},
        {"kernel": "gamma"},
    ],
    ids=["replace", "faces", "adaptive faces", "dirichlet", "beta", "gamma"],
)


def output(model, queries):
    is_density = isinstance(model, KernelDensity)
    return model.score_samples(queries) if is_density else model.predict_proba(queries)


@parametrize_with_checks([KernelDensity(), KernelDensityClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@both
def test_frames_are_checked_by_column_name(estimator):
    check_dataframe_column_names_consistency(estimator.__name__, estimator())
    frame = pd.DataFrame(SHARES, columns=["sand", "silt", "clay"])
    model = estimator("scott").fit(frame, LABELS)
    assert_allclose(output(model, frame), output(estimator("scott").fit(SHARES, LABELS), SHARES))
    with pytest.raises(ValueError, match="same order"):
        output(model, frame[["clay", "silt", "sand"]])


def test_scikit_learn_is_optional():
    script = (
        "import sys, kdearray\n"
        "assert 'sklearn' not in sys.modules\n"
        "sys.modules['sklearn'] = None\n"
        "import kdearray.sklearn"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    last = result.stderr.splitlines()[-1]
    assert last.startswith("ImportError")
    assert "kdearray[sklearn]" in last


@each_option
@pytest.mark.parametrize("weights", [None, IMPORTANCES], ids=["plain", "weighted"])
def test_the_density_is_that_of_kde(columns, options, weights):
    points, queries = SHARES[:, :columns], QUERIES[:, :columns]
    model = KernelDensity(**options).fit(points, sample_weight=weights)
    expected = ka.kde(points, weights=weights, **options)
    assert_array_equal(model.score_samples(queries), expected.logpdf(queries))
    assert_array_equal(model.bandwidth_, expected.bandwidth)
    assert model.score(queries) == expected.logpdf(queries).sum()
    assert not model.degenerate_


def test_ties_and_unit_weights_change_nothing():
    rounded = SHARES[:, :1].round(2)
    model = KernelDensity().fit(rounded, sample_weight=1)
    assert_array_equal(model.score_samples(rounded), ka.kde(rounded).logpdf(rounded))


@both
@each_option
def test_whole_weights_are_repeated_rows(estimator, columns, options):
    points, queries = SHARES[:, :columns], QUERIES[:, :columns]
    weighted = estimator(**options).fit(points, LABELS, sample_weight=COUNTS)
    repeated = estimator(**options).fit(points.repeat(COUNTS, axis=0), LABELS.repeat(COUNTS))
    assert_allclose(output(weighted, queries), output(repeated, queries), atol=1e-8)


def test_vast_counts_are_not_written_out():
    points, counts = SHARES[:, :2], 10**12 * (COUNTS + 1)
    model = KernelDensity("normal-reference").fit(points, sample_weight=counts)
    covariance = np.cov(points.T, aweights=counts, ddof=0) * 100_000 ** (-1 / 3)
    assert_allclose(model.density_.covariance, covariance, rtol=1e-2)
    assert_allclose(model.density_.weights, counts / counts.sum())


def test_adaptive_factors_follow_their_rows():
    model = KernelDensityClassifier("scott", adaptive=FACTORS).fit(SHARES, LABELS, COUNTS)
    for label, density in zip(model.classes_, model.densities_, strict=True):
        assert_array_equal(density.factors, FACTORS.repeat(COUNTS * np.equal(LABELS, label)))


def test_the_score_is_weighted_and_skips_absent_rows():
    model = KernelDensity(support=(0, 1)).fit(SHARES[:, :1])
    score = model.score([[0.2], [0.4], [7.0]], sample_weight=[2, 1, 0])
    assert score == pytest.approx(model.score([[0.2], [0.2], [0.4]]))


def test_samples_follow_the_density_and_the_seed():
    model = KernelDensity(support=(0, 1)).fit(SHARES[:, :1])
    drawn = model.sample(2000, random_state=1)
    assert_array_equal(drawn, model.density_.sample(2000, 1))
    (axis,), heights = model.density_.grid(2001, bounds=(0, 1))
    cumulative = np.cumsum(heights) / heights.sum()
    assert stats.kstest(drawn[:, 0], lambda q: np.interp(q, axis, cumulative)).pvalue > 1e-3
    assert model.sample().shape == (1, 1)
    for source in (np.random.RandomState, np.random.default_rng):
        state = source(3)
        first = model.sample(5, state)
        assert_array_equal(first, model.sample(5, source(3)))
        assert not np.array_equal(first, model.sample(5, state))


def test_sampling_needs_a_fit():
    with pytest.raises(NotFittedError):
        KernelDensity().sample()


@pytest.mark.parametrize(
    "points",
    [SHARES[:1], SHARES[:2], SHARES * [1, 0, 1] + 0.1, SHARES[:, [0, 1, 1]]],
    ids=["one row", "two rows", "constant", "singular"],
)
def test_degenerate_data_gets_a_rule_for_each_axis(points):
    model = KernelDensity().fit(points)
    deviation = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1)
    assert model.degenerate_
    assert_allclose(model.bandwidth_, deviation * (0.8 / len(points)) ** (1 / 7))
    assert np.isfinite(model.score(QUERIES))


def test_the_rule_for_degenerate_data_is_in_working_coordinates():
    points = SHARES[:, [0, 0]]
    model = KernelDensity(support=(0, None), boundary="log").fit(points)
    assert_allclose(model.bandwidth_, KernelDensity().fit(np.log(points)).bandwidth_)


@pytest.mark.parametrize("parts", [SHARES[:2], np.outer([1, 3, 7, 11], [0.1, 0.2, 0.7])])
def test_degenerate_compositions_ignore_the_order_of_parts(parts):
    model, other = (KernelDensity(support="simplex").fit(x) for x in (parts, parts[:, ::-1]))
    assert model.degenerate_
    assert model.bandwidth_.min() > 0.01
    assert_allclose(model.score_samples(QUERIES), other.score_samples(QUERIES[:, ::-1]))


@both
@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"bandwidth": "widest"}, None, "Unknown bandwidth"),
        ({"bandwidth": "sheather-jones"}, None, "dimension"),
        ({"bandwidth": -1}, None, "must be positive"),
        ({"bandwidth": "scott", "covariance": np.eye(3)}, None, "not both"),
        ({"support": (0.5, 1)}, None, "outside"),
        ({"adaptive": [1, 2]}, None, "one for each row"),
        ({}, IMPORTANCES - 0.5, "negative"),
    ],
)
def test_mistakes_are_not_taken_for_degenerate_data(estimator, options, weights, message):
    with pytest.raises(ValueError, match=message):
        estimator(**options).fit(SHARES, LABELS, sample_weight=weights)


@both
def test_clones_and_pickles_agree(estimator):
    model = estimator(ka.bandwidth.scott, support=ka.Simplex(), kernel=ka.kernels.gaussian)
    expected = output(model.fit(SHARES, LABELS), QUERIES)
    assert_array_equal(output(pickle.loads(pickle.dumps(model)), QUERIES), expected)
    assert_array_equal(output(clone(model).fit(SHARES, LABELS), QUERIES), expected)


def test_a_grid_search_scores_held_out_likelihood():
    points, widths = SHARES[:, :1], [0.002, 0.07, 2.0, "scott"]
    search = GridSearchCV(KernelDensity(), {"bandwidth": widths}, cv=3).fit(points)
    folds = list(KFold(3).split(points))
    expected = [
        np.mean([ka.kde(points[a], width).logpdf(points[b]).sum() for a, b in folds])
        for width in widths
    ]
    assert_allclose(search.cv_results_["mean_test_score"], expected)
    assert search.best_params_["bandwidth"] in (0.07, "scott")


def test_a_pipeline_classifies_irises():
    pipeline = make_pipeline(StandardScaler(), KernelDensityClassifier())
    assert cross_val_score(pipeline, *load_iris(return_X_y=True)).mean() > 0.94


def test_digits_are_classified_though_every_class_is_singular():
    images, digits = load_digits(return_X_y=True)
    model = KernelDensityClassifier().fit(images[:1000:2], digits[:1000:2])
    assert model.borrowed_.all()
    assert model.score(images[1:1000:2], digits[1:1000:2]) > 0.9


@pytest.mark.parametrize("priors", [None, [0.1, 0.2, 0.7], [0.5, 0.5, 0.0]])
def test_probabilities_follow_bayes_rule(priors):
    model = KernelDensityClassifier("scott", priors=priors).fit(SHARES, LABELS, IMPORTANCES)
    members = [np.equal(LABELS, label) for label in "abc"]
    joint = np.transpose(
        [ka.kde(SHARES[rows], "scott", weights=IMPORTANCES[rows]).pdf(QUERIES) for rows in members]
    ) * (priors or [IMPORTANCES[rows].sum() for rows in members])
    assert_allclose(model.predict_proba(QUERIES), joint / joint.sum(axis=1, keepdims=True))
    assert_array_equal(model.predict(QUERIES), model.classes_[joint.argmax(axis=1)])
    assert not model.borrowed_.any()


@pytest.mark.parametrize(
    ("options", "query"),
    [
        ({"kernel": "epanechnikov"}, [9, 9, 9]),
        ({"support": (0, 1)}, [0.5, 0.5, -1]),
        ({"support": "simplex"}, [0, 0, 0]),
        ({}, [1e200, 0, 0]),
    ],
)
def test_the_priors_stand_where_every_density_is_zero(options, query):
    model = KernelDensityClassifier("scott", priors=[0.2, 0.5, 0.3], **options).fit(SHARES, LABELS)
    assert_allclose(model.predict_proba([query]), [[0.2, 0.5, 0.3]])
    assert model.predict([query]) == "b"


def test_log_probabilities_survive_underflow():
    model = KernelDensityClassifier(1.0).fit([[0], [1]], [0, 1])
    assert_allclose(model.predict_log_proba([[2000]]), [[-1999.5, 0]])


@pytest.mark.parametrize(
    "options",
    [{}, {"bandwidth": "scott", "support": (0, 1)}, {"support": "simplex", "adaptive": True}],
    ids=["matrix", "axes", "simplex"],
)
@pytest.mark.parametrize(
    "rare",
    [QUERIES[:1], QUERIES[:2], QUERIES[[0] * 6], QUERIES[:, [0, 1, 1]]],
    ids=["one row", "two rows", "constant", "singular"],
)
def test_a_degenerate_class_borrows_the_pooled_bandwidth(rare, options):
    points, labels = np.r_[SHARES, rare], np.repeat([0, 1], [len(SHARES), len(rare)])
    model = KernelDensityClassifier(**options).fit(points, labels)
    common, borrower = model.densities_
    assert_array_equal(model.borrowed_, [False, True])
    assert_array_equal(common.covariance, ka.kde(SHARES, **options).covariance)
    assert_allclose(borrower.covariance, ka.kde(points, **options).covariance)
    assert len(borrower.centres) == len(rare)


def test_a_column_that_never_varies_has_no_say():
    model = KernelDensityClassifier().fit(SHARES * [1, 1, 0], LABELS)
    assert_allclose(model.predict_proba(QUERIES), model.predict_proba(QUERIES * [1, 1, 0]))


@pytest.mark.parametrize("priors", [None, [0.3, 0.6, 0.1]])
def test_a_class_without_weight_is_never_predicted(priors):
    model = KernelDensityClassifier("scott", priors=priors).fit(SHARES, LABELS, LABELS != "b")
    assert model.densities_[1] is None
    assert_allclose(model.priors_, [0.75, 0, 0.25])
    assert not model.predict_proba(SHARES)[:, 1].any()


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ([0.5, 0.5], "one for each class"),
        ([1, 1, 1], "add up to 3"),
        ([1.5, -0.5, 0], "negative"),
        ([0, 1, 0], "prior or a weight of zero"),
    ],
)
def test_bad_priors_are_refused(priors, message):
    with pytest.raises(ValueError, match=message):
        KernelDensityClassifier(priors=priors).fit(SHARES, LABELS, LABELS != "b")


@each_way_with_zeros
def test_the_density_of_data_with_zeros_is_that_of_kde(options):
    model = KernelDensity(**options).fit(SPARSE)
    assert_array_equal(model.score_samples(EDGES), ka.kde(SPARSE, **options).logpdf(EDGES))
    assert model.sample(4, 0).shape == (4, 3)


@each_way_with_zeros
def test_classes_with_zeros_take_counts(options):
    weighted = KernelDensityClassifier(**options).fit(SPARSE, LABELS, COUNTS)
    repeated = clone(weighted).fit(SPARSE.repeat(COUNTS, axis=0), LABELS.repeat(COUNTS))
    assert_allclose(weighted.predict_proba(EDGES), repeated.predict_proba(EDGES), atol=1e-8)
    assert_allclose(weighted.predict_proba(EDGES).sum(axis=1), 1)


@each_way_with_zeros
def test_a_class_of_one_row_with_a_zero_borrows(options):
    model = KernelDensityClassifier(**options, priors=[0.5, 0.5]).fit(SPARSE, np.arange(90) == 0)
    assert_array_equal(model.borrowed_, [False, True])
    assert model.predict(SPARSE[:1])


@pytest.mark.parametrize("options", [{"kernel": "beta"}, {"kernel": "gamma"}, {"support": FACES}])
def test_degenerate_data_may_lie_on_the_boundary(options):
    model = KernelDensity(**options).fit(SPARSE[:1])
    assert model.degenerate_
    assert np.isfinite(model.score(SPARSE[:1]))


def test_the_rule_for_degenerate_data_goes_across_a_periodic_join():
    model = KernelDensity(support=[ka.Periodic(0, 360), None]).fit([[359, 1], [1, 2]])
    assert_allclose(model.bandwidth_, KernelDensity().fit([[179, 1], [181, 2]]).bandwidth_)


@pytest.mark.parametrize("limit", [None, 0.01])
def test_classes_share_their_detection_limits(limit):
    support = ka.Simplex(zeros="replace", detection_limit=limit)
    model = KernelDensityClassifier(0.3, support=support).fit(SPARSE, LABELS)
    filled = ka.kde(SPARSE, support=support).data
    plain = KernelDensityClassifier(0.3, support="simplex").fit(filled, LABELS)
    share = 0.65 * limit / SPARSE.sum(axis=1).mean() if limit else filled[0, 0]
    moved = np.c_[[share] * 12, (1 - share) * ka.simplex.closure(QUERIES[:, 1:])]
    assert_allclose(model.predict_proba(EDGES), plain.predict_proba(np.r_[QUERIES, moved]))
    assert_array_equal(model.densities_[1].zeros, SPARSE[LABELS == "b"] == 0)


@both
def test_detection_limits_go_by_column_name(estimator):
    frame = pd.DataFrame(SPARSE, columns=["sand", "silt", "clay"])
    named, placed = (
        estimator(support=ka.Simplex(zeros="replace", detection_limit={part: 0.01}))
        for part in ("sand", 0)
    )
    expected = output(placed.fit(SPARSE, LABELS), SPARSE)
    assert_allclose(output(named.fit(frame, LABELS), frame), expected)


def test_a_face_that_a_class_never_visits_rules_it_out():
    model = KernelDensityClassifier(support=FACES).fit(SPARSE, LABELS)
    assert not model.predict_proba(QUERIES)[:, 2].any()
    assert_allclose(model.predict_proba([[1, 0, 1]]), [model.priors_])


def test_a_class_borrows_the_bandwidth_of_its_own_face():
    model = KernelDensityClassifier(support=FACES).fit(SPARSE, np.arange(90) == 0)
    _, lender = ka.kde(SPARSE, support=FACES).faces[1, 2]
    assert_allclose(model.densities_[1].covariance, lender.covariance)


def test_vast_counts_keep_a_bandwidth_for_each_face():
    counts = 10**12 * (COUNTS + 1)
    model = KernelDensity("normal-reference", support=FACES).fit(SPARSE, sample_weight=counts)
    rows = SPARSE[:, 0] == 0
    share, edge = model.density_.faces[1, 2]
    variance = np.cov(ka.simplex.ilr(SPARSE[rows, 1:]).T, aweights=counts[rows], ddof=0)
    assert_allclose(share, counts[rows].sum() / counts.sum())
    assert_allclose(edge.covariance, variance * (4 / 3 / (100_000 * share)) ** 0.4, rtol=1e-2)


def test_counts_and_atoms_are_passed_on():
    counts, support = np.round(50 * SPARSE), ka.Simplex(zeros="counts")
    model = KernelDensity(support=support).fit(counts)
    assert_allclose(model.score_samples(counts), ka.kde(counts, support=support).logpdf(counts))
    shares, options = SPARSE[:, :1], {"support": (0, 1), "atoms": True}
    expected = ka.kde(shares, **options).logpdf(shares)
    assert_allclose(KernelDensity(**options).fit(shares).score_samples(shares), expected)
    model = KernelDensityClassifier(**options).fit(shares, LABELS == "a")
    assert model.densities_[0].atoms[0] == pytest.approx(np.mean(shares[LABELS != "a"] == 0))
