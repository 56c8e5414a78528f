"""The findings of `docs/classical_experiments.md`, from a short run of its script."""

import re
import runpy
from pathlib import Path

import pytest
from scipy import stats

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("figures")


@pytest.fixture(scope="module")
def tables(output):
    main = runpy.run_path(str(DOCS / "classical_experiments.py"))["main"]
    return main(["--output", str(output), "--repeats", "60"])


@pytest.mark.usefixtures("tables")
def test_it_draws_the_figures_that_the_page_shows(output):
    page = (DOCS / "classical_experiments.md").read_text(encoding="utf-8")
    shown = set(re.findall(r"\(figures/(\w+\.png)\)", page))
    assert {path.name for path in output.iterdir()} == shown
    assert all((DOCS / "figures" / name).exists() for name in shown)


@pytest.mark.parametrize(
    ("truth", "better", "worse"),
    [
        ("Gamma(3, rate 2)", "negative reflection", "plain"),
        ("Beta(2, 2)", "probit", "plain"),
        ("Beta(2, 2)", "plain at its best", "probit at its best"),
        ("Beta(2, 2)", "moment fit", "plain at its best"),
        ("Beta(6, 2) and Beta(2, 6)", "probit", "moment fit"),
        ("Beta(6, 2) and Beta(2, 6)", "probit", "its limit, Beta(1, 1)"),
    ],
)
def test_findings(tables, truth, better, worse):
    gains = tables[truth][worse].errors - tables[truth][better].errors
    assert gains.mean() > 3 * stats.sem(gains)


def test_simulation_agrees_with_the_exact_mise(tables):
    results = [r for table in tables.values() for r in table.values() if r.exact_mise is not None]
    assert len(results) == 3
    for result in results:
        assert abs(result.errors.mean() - result.exact_mise) < 3 * stats.sem(result.errors)
