"""The layout that docs/architecture.md describes, and what importing the package loads."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "kdearray"
FILES = {str(path.relative_to(PACKAGE).as_posix()): path for path in sorted(PACKAGE.rglob("*.py"))}
# Each imports only from those before it.
LAYERS = [
    "_backend",
    *("_matrices", "_histograms", "_quadrature", "_stirling"),
    *("_statistics", "_order", "_search", "_inverse"),
    *("kernels", "transforms", "supports", "_parts"),
    "_engines",
    *("boundary", "_observations"),
    "bandwidth",
    "densities",
    *("simplex", "theory", "_automatic", "_faces"),
    *("_kde", "_estimate"),
    *("plot", "sklearn"),
    "__init__",
]
OTHER_LIBRARIES = {"jax", "torch", "cupy", "cupyx", "triton", "dask", "array_api_compat"}
# These work on NumPy alone by design, after `to(numpy)`.
ON_THE_HOST = ("plot/", "sklearn/", "theory/", "densities/_peaks.py")


def imports(name):
    """Those that run, which leaves out the ones for type checkers."""
    tree = ast.parse(FILES[name].read_text(encoding="utf-8"))
    tree.body = [
        n for n in tree.body if getattr(getattr(n, "test", None), "id", "") != "TYPE_CHECKING"
    ]
    return [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]


def first_names(node):
    modules = [node.module] if getattr(node, "module", None) else [a.name for a in node.names]
    return {module.split(".")[0] for module in modules}


def test_layers_import_only_from_earlier_ones():
    upward = set()
    for name in FILES:
        path = Path(name).with_suffix("").parts
        for node in imports(name):
            if getattr(node, "level", 0) == len(path):
                later = set(LAYERS[LAYERS.index(path[0]) :])
                upward |= {(name, other) for other in first_names(node) & later}
    assert upward == {("densities/_density.py", "plot")}  # `f.plot` imports on use


def test_only_the_backend_names_an_array_library():
    for name in FILES:
        if name.startswith("_backend/"):
            continue
        absolute = [node for node in imports(name) if not getattr(node, "level", 0)]
        libraries = set().union(*map(first_names, absolute))
        assert not libraries & OTHER_LIBRARIES, name
        # NumPy may make constants anywhere. Strict arrays off the CPU, in the `xp` fixture, show
        # that no data reaches it.
        assert "scipy" not in libraries or name.startswith(ON_THE_HOST), name


def test_importing_loads_no_optional_package():
    script = "import sys, numpy; a = {*sys.modules}; import kdearray; print(*{*sys.modules} - a)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE.parent, text=True)
    loaded = {module.split(".")[0] for module in output.split()} - sys.stdlib_module_names
    loaded.discard("_missing_stdlib_info")  # part of Python 3.15, but not in its list of names
    assert loaded <= {"kdearray", "numpy", "array_api_compat"}
