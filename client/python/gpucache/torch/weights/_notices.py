"""What the user is told while weights load. None of it goes to stdout."""

import contextlib
import importlib.util
import logging
import sys
from collections.abc import Callable, Iterator

_TITLE_CHARACTERS_MAX = 40


def say(line: str) -> None:
    """It shows on stderr, unless the program has set up logging."""
    logging.getLogger("gpucache").warning("gpucache: %s", " ".join(line.split()))


def has_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # replaced, or closed
        return False


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], object]]:
    """Yields a function that takes the bytes done since its last call."""
    if not (has_terminal() and importlib.util.find_spec("tqdm")):
        yield lambda _: None
        return
    from tqdm import tqdm

    title = title[-_TITLE_CHARACTERS_MAX:]
    with tqdm(desc=title, total=total, unit="B", unit_scale=True) as bar:
        yield bar.update
