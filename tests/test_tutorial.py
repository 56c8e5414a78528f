"""The tutorial prints what it says it does. Run this file as a script to redraw its picture.

The page's slow blocks are marked `py`, not `python`, so that `test_docs` leaves them to this file.
"""

import contextlib
import io
import re
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
#: Each block of code, and the output shown below it, if any.
BLOCKS = re.findall(r"```py(?:thon)?\n(.*?)```\n(?:\n```text\n(.*?)```)?", PAGE, re.DOTALL)
PERCENT = r"(\d+)%"


def run(blocks):
    names, outputs = {}, []
    for code, _ in blocks:
        with contextlib.chdir(ROOT), contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, names)
        outputs.append(output.getvalue())
    return names, outputs


def test_the_page_quotes_what_its_code_gives():
    names, outputs = run(BLOCKS)
    assert sum(map(bool, outputs)) == PAGE.count("```text")
    for output, (_, shown) in zip(outputs, BLOCKS, strict=True):
        assert re.sub(PERCENT, "%", output).split() == re.sub(PERCENT, "%", shown).split()
        for line, expected in zip(output.splitlines(), shown.splitlines(), strict=True):
            # A forest's draws may differ between versions of scikit-learn.
            found, quoted = (list(map(int, re.findall(PERCENT, x))) for x in (line, expected))
            assert found == pytest.approx(quoted, abs=2 if "forest" in line else 0), line

    lake, oxides, types, water = (names[key] for key in ("lake", "oxides", "types", "water"))
    facts = [
        f"{len(lake)} sediments",
        f"{lake.loc[11, 'clay']}% of clay",
        f"{len(oxides)} fragments",
        f"{np.any(oxides == 0, axis=1).sum()} rows have",
        f"scores {types.value_counts(normalize=True).max():.0%}",
        f"{len(water)} waters",
        f"{names['solutes'].shape[1]} solutes",
        f"{water['Site'].nunique()} sites",
        f"from the {water.loc[0, 'River']}",
    ]
    assert [fact for fact in facts if fact not in " ".join(PAGE.split())] == []


if __name__ == "__main__":
    picture = ROOT / "docs" / "figures" / "tutorial_lake.png"
    run(BLOCKS[:1])[0]["figure"].savefig(picture, dpi=80, bbox_inches="tight")
