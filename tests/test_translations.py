"""Both calls in each row of docs/translations.md are run, and must agree as closely as it says."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

PAGE = (Path(__file__).parents[1] / "docs" / "translations.md").read_text(encoding="utf-8")


class Row(NamedTuple):
    library: str
    task: str
    theirs: str
    ours: str
    within: str


def read_rows():
    """A table line that is not a row of this form fails here, so that none goes unchecked."""
    for section in PAGE.split("\n## ")[1:]:
        library, *lines = section.splitlines()
        for line in [line for line in lines if line.startswith("|")][2:]:
            yield Row(
                library, *re.fullmatch(r"\| (.+) \| `(.+)` \| `(.+)` \| (.+) \|", line).groups()
            )


ROWS = list(read_rows())
R_ROWS = [row for row in ROWS if row.library == "R"]


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: f"{row.library}: {row.task}")


@pytest.fixture(scope="module")
def names():
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], namespace)
    return namespace


@pytest.fixture(scope="module")
def from_r(names):
    """The value of each R row, from one run."""
    if shutil.which("Rscript") is None:
        pytest.skip("R is not installed")
    script = ['if (!requireNamespace("ks", quietly = TRUE)) quit(status = 77)']
    for name in ("h", "x", "w", "X", "Q"):
        values = np.asarray(names[name])
        vector = "c({})".format(",\n".join(map(str, values.ravel(order="F"))))
        script.append(
            f"{name} <- " + (f"matrix({vector}, {len(values)})" if values.ndim == 2 else vector)
        )
    script += [f'cat(sprintf("%.17g", {row.theirs}), "\\n")' for row in R_ROWS]
    result = subprocess.run(
        ["Rscript", "-"], input="\n".join(script), capture_output=True, text=True
    )
    if result.returncode == 77:
        pytest.skip("R's ks package is not installed")
    assert result.returncode == 0, result.stderr
    lines = result.stdout.splitlines()
    return {row: np.array(line.split(), float) for row, line in zip(R_ROWS, lines, strict=True)}


def assert_agree(ours, theirs, within):
    assert np.shape(ours) == np.shape(theirs)
    if within == "chance":
        for direction in ([1, 0], [0, 1], [1, 1], [1, -1]):
            assert stats.ks_2samp(ours @ direction, theirs @ direction).pvalue > 1e-4
    else:
        peak = np.max(np.abs(theirs))
        assert 0 < peak < np.inf
        assert_allclose(ours, theirs, 0, peak * (1e-8 if within == "exact" else float(within)))


def test_every_library_has_rows():
    libraries = {"SciPy", "jax.scipy", "scikit-learn", "statsmodels", "KDEpy", "R"}
    assert {row.library for row in ROWS} == libraries


@each([row for row in ROWS if row not in R_ROWS])
def test_python_rows(row, names):
    with jax.enable_x64(True):
        theirs = np.asarray(eval(row.theirs, names))
    assert_agree(eval(row.ours, names), theirs, row.within)


@each(R_ROWS)
def test_r_rows(row, names, from_r):
    assert_agree(np.ravel(eval(row.ours, names), order="F"), from_r[row], row.within)


@pytest.mark.parametrize("library", ["scikit-learn", "KDEpy"])
def test_radial_kernels_are_zero_in_the_corners_of_ours(library, names):
    centre, corner = np.zeros((1, 2)), np.full((1, 2), 0.9 * 5**0.5)
    if library == "KDEpy":
        theirs = names["NaiveKDE"]("epa", 1).fit(centre)(corner)
    else:
        model = names["KernelDensity"](bandwidth=5**0.5, kernel="epanechnikov")
        theirs = np.exp(model.fit(centre).score_samples(corner))
    assert theirs < 1e-15  # KDEpy adds an epsilon
    assert names["ka"].kde(centre, 1, kernel="epanechnikov").pdf(corner) > 1e-3
