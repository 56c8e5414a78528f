"""Words on a picture. Names come from the data, so nothing in them is markup."""

from __future__ import annotations

from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.text import Annotation

_TEX = str.maketrans(
    {char: "\\" + char for char in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_NOTE = "kdearray-note"


def literal(name: Any) -> str:
    """A string that matplotlib shows as `name`, in any text and in a legend made later."""
    text = str(name)
    if rcParams["text.usetex"]:
        return text.translate(_TEX)
    if rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    # A legend drops labels that start with an underscore.
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text


def percent(share: float) -> str:
    return f"{100 * share:.{2 if share < 0.995 else 6}g}%"


def name_axis(axis: Any, name: Any) -> None:
    """Label an axis that has no label yet."""
    if name is None or axis.get_label_text():
        return
    if axis.label.get_usetex():
        axis.set_label_text(literal(name))
    else:  # unescaped, so that `get_xlabel` gives the name back
        axis.set_label_text(str(name))
        if "$" in str(name):
            axis.label.set_parse_math(False)


def note(ax: Axes, text: str, color: Any, side: int = 0) -> Annotation:
    """A small remark in the upper left (0) or right (1) corner, under any earlier ones."""
    earlier = sum(each.get_gid() == f"{_NOTE}-{side}" for each in ax.texts)
    return ax.annotate(
        literal(text),
        (side, 1.1 if ax.name == "ternary" else 1),  # above a triangle's slanted ticks
        (4 - 8 * side, -4 - rcParams["font.size"] * earlier),
        xycoords="axes fraction",
        textcoords="offset points",
        ha=("left", "right")[side],
        va="top",
        color=color,
        fontsize="small",
        gid=f"{_NOTE}-{side}",
    )
