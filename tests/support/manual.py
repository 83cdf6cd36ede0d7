"""The manual's examples, so that tests run what readers copy."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def save_files(page, folder):
    """Write each example that begins with its file's name."""
    for code in blocks(page):
        if named := re.match(r"# (\w+\.py)", code):
            (folder / named[1]).write_text(code)
