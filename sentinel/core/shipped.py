"""Where the rules, parsers and other content that come with Sentinel are."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def shipped_folder(name: str) -> Path:
    # In a wheel the content is inside the package; in a checkout, beside it.
    return (_PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent) / name
