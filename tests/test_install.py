"""Install as a newcomer would: outside the checkout, bare and then with each extra on its own.

The environments take the Python that runs the tests. The git URL gives the last commit.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]
PRELUDE = """
import numpy as np
import kdearray as ka
rng = np.random.default_rng(0)
x, parts = rng.beta(2, 5, 100), rng.dirichlet([2, 3, 5], 100)
"""
BARE = """
import importlib.resources, pathlib, sys
assert pathlib.Path(ka.__file__).resolve().is_relative_to(pathlib.Path(sys.prefix).resolve())
assert importlib.resources.files(ka).joinpath("py.typed").is_file()
for f in ka.kde(x, support=(0, 1)), ka.estimate(x, support=(0, 1)), ka.Beta.fit(x):
    assert abs(f.cdf(f.ppf(0.3)) - 0.3) < 1e-6
assert ka.estimate(parts, support="simplex").pdf([20, 30, 50]) > 1
assert ka.theory.mise(ka.Beta(2, 5), n=100, bandwidth=0.05) > 0
"""
#: For each extra, code that needs it.
USES = {
    "jax": """
import jax
assert jax.jit(jax.grad(lambda h: ka.kde(x, h).logpdf(0.25)))(1.0) < 0
""",
    "plot": """
ka.kde(x).plot().figure.savefig("curve.png")
ka.kde(parts, support="simplex").plot().figure.savefig("triangle.png")
""",
    "progress": 'ka.kde(x, "likelihood-cv", progress=True)',
    "sklearn": """
from kdearray.sklearn import KernelDensity
assert KernelDensity(support=(0, 1)).fit(x[:, None]).score(x[:, None]) > 0
""",
    "torch": """
import torch
h = torch.tensor(1.0, requires_grad=True)
ka.kde(x, h).logpdf(0.25).backward()
assert h.grad < 0
""",
}
#: These are never asked for: they take part only once the caller has imported them.
ARRAY_LIBRARIES = ("jax", "torch")


@dataclass(frozen=True)
class Environment:
    folder: Path
    url: str

    def python(self, *arguments):
        executable = self.folder / ("Scripts" if os.name == "nt" else "bin") / "python"
        return subprocess.run(
            [executable, "-I", *arguments],
            cwd=self.folder,
            env=os.environ | {"MPLBACKEND": "agg"},
            capture_output=True,
            text=True,
        )

    def pip(self, *arguments):
        done = self.python("-m", "pip", "--disable-pip-version-check", *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, *requirements):
        self.pip("install", "--no-compile", *requirements)

    def packages(self):
        return {package["name"] for package in json.loads(self.pip("list", "--format=json"))}

    def check(self, code):
        done = self.python("-c", PRELUDE + code)
        assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        # `build` goes by way of the source distribution, so that is checked too.
        subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
        url = next(folder.glob("*.whl")).as_uri()
    else:
        url = f"git+{ROOT.as_uri()}"
    venv.create(folder / "venv", symlinks=os.name != "nt", with_pip=True)
    environment = Environment(folder / "venv", url)
    environment.install(f"kdearray @ {url}")
    yield environment
    shutil.rmtree(folder)


@pytest.fixture
def bare(installed):
    """The package without extras. Whatever a test adds is removed again."""
    before = installed.packages()
    yield installed
    if added := installed.packages() - before:
        installed.pip("uninstall", "--yes", *added)


def test_it_works_without_extras(bare):
    needed = {name.replace("_", "-") for name in bare.packages()} - {"pip", "setuptools"}
    assert needed == {"kdearray", "array-api-compat", "numpy", "scipy"}
    bare.check(BARE)


@pytest.mark.parametrize("extra", [extra for extra in USES if extra not in ARRAY_LIBRARIES])
def test_a_missing_extra_gives_a_command_that_mends_it(bare, extra):
    message = bare.python("-c", PRELUDE + USES[extra]).stderr.splitlines()[-1]
    assert message.startswith("ImportError")
    assert f"kdearray[{extra}]" in message
    requirements = message.partition("pip install ")[2]
    assert "kdearray" not in requirements  # which no index holds
    bare.install(*shlex.split(requirements))
    bare.check(USES[extra])


@pytest.mark.parametrize("extra", USES)
def test_each_extra_is_enough_on_its_own(bare, extra):
    if extra == "torch" and bare.url.startswith("git"):
        pytest.skip("PyTorch can be a download of gigabytes, so it is installed only once.")
    assert bare.python("-c", PRELUDE + USES[extra]).returncode != 0
    bare.install(f"kdearray[{extra}] @ {bare.url}")
    bare.check(USES[extra])
