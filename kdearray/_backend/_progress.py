"""A progress bar that compiled loops can advance."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._library import Library

# Not a context variable, since JAX calls back from a thread of its own.
_bars: list[Any] = []


def tick() -> None:
    for bar in _bars[-1:]:
        bar.update()


@contextlib.contextmanager
def progress_bar(xp: Library, shown: bool, title: str, total: int | None = None) -> Iterator[None]:
    """Count the calls of `xp.tick` within, on standard error."""
    if not shown:
        yield
        return
    try:
        from tqdm import tqdm
    except ImportError as error:
        raise ImportError(
            "progress=True needs tqdm, from the extra kdearray[progress]: pip install tqdm"
        ) from error
    with tqdm(desc=title, total=total) as bar:
        _bars.append(bar)
        try:
            yield
            xp.wait_for_ticks()
        finally:
            _bars[:] = [other for other in _bars if other is not bar]
