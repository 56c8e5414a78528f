"""Is the engine that is chosen silently the quickest, on both sides of each switch?"""

import functools
from unittest import mock

import jax
import jax.numpy as jnp

import kdearray as ka
from kdearray._engines import _choice

from .harness import met, timed
from .linear import draw

ALLOWED = 1.5
# The kernel, the dimension, the engine that takes over from the direct sum, and a bandwidth.
SWITCHES = {
    "gaussian-1d": ("gaussian", 1, _choice.expanded, 0.2),
    "gaussian-2d": ("gaussian", 2, _choice.expanded, 0.25),
    "gaussian-3d": ("gaussian", 3, _choice.expanded, 0.3),
    "compact-1d": ("biweight", 1, _choice.running, 0.2),
    "compact-2d": ("biweight", 2, _choice.pruned, 0.2),
}
#: Queries for each centre.
SHAPES = (1, 1 / 64, 64)


def best_time(work, arrays, route, on_jax):
    with mock.patch.object(_choice, "choose", return_value=route):
        jax.clear_caches()
        run = (
            functools.partial(jax.jit(work), *map(jnp.asarray, arrays))
            if on_jax
            else lambda: work(*arrays)
        )
        times = [timed(run)[0], timed(run)[0]]
        while sum(times[1:]) < 0.15:
            times.append(timed(run)[0])
    return min(times)


class _Chosen(Exception):
    pass


def chosen_route(work, arrays, on_jax):
    def report(operands, spec, choose=_choice.choose):
        raise _Chosen(choose(operands, spec))

    with mock.patch.object(_choice, "choose", report):
        try:
            jax.jit(lambda *a: work(*a)).lower(*arrays) if on_jax else work(*arrays)
        except _Chosen as chosen:
            return chosen.args[0]
    return _choice.direct


def report(name):
    kernel, dimension, fast, h = SWITCHES[name]

    def work(x, q):
        return ka.kde(x, h, kernel=kernel).pdf(q)

    def arrays(size, shape):
        return draw("normal", (int(size / shape**0.5), dimension)), draw(
            "normal", (int(size * shape**0.5), dimension), 1
        )

    print(f"\nswitch-{name}: times in ms, just below and just above the switch")
    for on_jax in (False, True):
        for shape in SHAPES:
            size = 100
            while (
                chosen_route(work, arrays(size * 1.2, shape), on_jax) is _choice.direct
                and size < 50_000
            ):
                size *= 1.2
            for given in (arrays(size, shape), arrays(size * 1.2, shape)):
                chosen = chosen_route(work, given, on_jax)
                times = {
                    route: best_time(work, given, route, on_jax) for route in (_choice.direct, fast)
                }
                ratio = times[chosen] / min(times.values())
                print(
                    f"  {'JAX jit' if on_jax else 'NumPy':8}{len(given[0]):8,} ×{len(given[1]):8,}"
                    + "".join(f"{route.__name__:>10}{1e3 * t:8.2f}" for route, t in times.items())
                    + f"   chose {chosen.__name__:9}{ratio:.2f}× the best ({met(ratio <= ALLOWED)})"
                )
