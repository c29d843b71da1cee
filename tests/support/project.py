"""Where the checkout is, for tests that read its manual, its shipped rules or its packaging."""

from pathlib import Path

PROJECT = Path(__file__).parents[2]
#: Other projects' files, which lie beside the checkout if they are there at all.
OUTSIDE_DATA = PROJECT.parent / "shared/data"
