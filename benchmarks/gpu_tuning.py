"""The measurements behind a GPU's tile sizes and cost model."""

import functools
import itertools
from unittest import mock

import jax
import numpy as np

import kdearray as ka
from kdearray._engines import _choice

from .gpu import SIZE, sample_correlated
from .harness import Entry


def build_tile_row(setting, dimension, part_type, column_count, candidates):
    """One Triton program alone, at each tile. A `part_type` of None selects the differences."""
    from kdearray._backend._triton import sums, tiles

    x, q = (
        array.T[None].contiguous()
        for array in setting.to_torch(*sample_correlated(SIZE, dimension))
    )
    if part_type is None:
        axes = itertools.combinations_with_replacement(range(dimension), 2)
        terms = ((), *itertools.islice(axes, column_count))
        scale, mix = setting.to_torch(
            np.ones((1, dimension), "f"), np.eye(dimension, dtype="f")[None]
        )
        arguments = q, x, None, None, scale, mix if dimension > 1 else None, terms, False
        selector, function = "select_difference_tile", sums.sum_by_differences
    else:
        columns = x[:, :1].expand(-1, column_count, -1).contiguous() if column_count else None
        arguments = q, x, None, columns, None, part_type, True
        selector, function = "select_product_tile", sums.sum_by_products

    def run(tile):
        with mock.patch.object(tiles, selector, return_value=tiles.Tile(*tile)):
            return function(*arguments).shift

    expected = function(*arguments).shift.numpy(force=True)
    return setting.build_row(
        f"{SIZE:,}² in {dimension}-D, by {part_type or 'differences'}, with {column_count} moments",
        [
            Entry("selected", setting.synchronise(lambda: function(*arguments).shift)),
            *(Entry(str(tile), setting.synchronise(run, tile)) for tile in candidates),
        ],
        lambda shift: np.max(np.abs(shift - expected)),
    )


def build_engine_row(setting, dimension, kernel, routes, sizes):
    """Each engine and the chosen one, at a bandwidth near the default."""

    def evaluate(route, x, q):
        bandwidth = len(x) ** (-1 / (dimension + 4))
        # A tolerance of its own keeps JAX from reusing the program of another route.
        tolerance = 1e-4 + 1e-9 * ("chosen", *routes).index(route)
        return ka.kde(x, bandwidth, kernel=kernel, tolerance=tolerance).pdf(q)

    def force_route(route, function, *arguments):
        choose = _choice.choose if route == "chosen" else lambda *_: getattr(_choice, route)
        with mock.patch.object(_choice, "choose", choose):
            return function(*arguments)

    entries = []
    for size, route in itertools.product(sizes, ("chosen", *routes)):
        values = sample_correlated(setting.scale_size(size), dimension)
        function = functools.partial(evaluate, route)
        on_jax = functools.partial(force_route, route, jax.jit(function), *setting.to_jax(*values))
        on_torch = setting.synchronise(force_route, route, function, *setting.to_torch(*values))
        entries.append(Entry(f"jit {size:.0e} {route}", on_jax))
        entries.append(Entry(f"torch {size:.0e} {route}", on_torch))
    entries.sort(key=lambda entry: entry.name[0])
    return setting.build_row(f"{kernel} engines in {dimension}-D", entries, lambda _: np.nan)


def _list_tiles(shapes, stage_counts=(3,), features=(16,), columns=(16,)):
    options = itertools.product(shapes, stage_counts, features, columns)
    return [(*shape, *rest) for shape, *rest in options]


_DIFFERENCES = [(128, 16, 1), (128, 32, 1), (256, 16, 1), (256, 8, 1), (256, 16, 2), (512, 16, 4)]
_MOMENTS = [(128, 8, 1), (128, 8, 2), (128, 16, 2), (128, 4, 1), (128, 16, 4), (256, 8, 4)]
_NARROW = [(64, 64, 4), (64, 128, 4), (128, 64, 4), (128, 128, 8), (128, 64, 8)]
_WIDE = [(128, 64, 4), (128, 64, 8), (128, 128, 8), (256, 64, 8), (256, 64, 16)]
_TILES = {
    "1d": (1, None, 0, _list_tiles(_DIFFERENCES)),
    "3d": (3, None, 0, _list_tiles(_DIFFERENCES)),
    "3d-moments": (3, None, 6, _list_tiles(_MOMENTS)),
    "16d": (16, "fp16", 0, _list_tiles(_NARROW, (2, 4))),
    "16d-moments": (16, "fp16", 32, _list_tiles(_NARROW, (3,), (16,), (32,))),
    "128d": (
        128,
        "fp16",
        0,
        _list_tiles(_WIDE, (2,), (128,)) + _list_tiles(_WIDE[:2], (3,), (64, 128)),
    ),
    "128d-moments": (
        128,
        "fp16",
        128,
        _list_tiles([(128, 32, 8), (128, 64, 8), (64, 64, 4)], (2,), (128,), (64, 128)),
    ),
    "128d-float64": (
        128,
        "fp64",
        0,
        _list_tiles([(64, 32, 4), (64, 64, 4), (128, 64, 8)], (2,), (16, 32)),
    ),
}
_ENGINES = {
    "1d": (1, "gaussian", ("direct", "expanded"), (3e4, 3e5)),
    "2d": (2, "gaussian", ("direct", "expanded"), (1e5, 4e5)),
    "3d": (3, "gaussian", ("direct", "expanded"), (2e5, 1e6)),
    "compact-1d": (1, "biweight", ("direct", "running"), (1e4, 1e5)),
    "compact-2d": (2, "biweight", ("direct", "pruned"), (3e4, 1e5)),
}


def _build(function, arguments, setting):
    return function(setting, *arguments)


TILE_ROWS = {
    f"tiles-{name}": functools.partial(_build, build_tile_row, arguments)
    for name, arguments in _TILES.items()
}
ENGINE_ROWS = {
    f"engines-{name}": functools.partial(_build, build_engine_row, arguments)
    for name, arguments in _ENGINES.items()
}
