"""A progress line for work that lasts, and the log that `verbose` asks for."""

import sys
from typing import Any, Self

DELAY_SECONDS = 2.0
REFRESH_SECONDS = 0.2
LOG_WIDTH = 17


class Progress:
    """Silent for two seconds; after that too, by default, unless a person is watching.

    By default it also gives way to the log of a `verbose` solve.
    """

    def __init__(self, shown: bool | None, total: int | None = None, verbose: bool = False) -> None:
        self._bar: Any = None
        if sys.stderr is not None and (shown or (shown is None and not verbose and _interactive())):
            from tqdm import tqdm

            layout = None if total else "{desc} [{elapsed}]"
            self._bar = tqdm(
                desc="cvxnorms",
                total=total,
                delay=DELAY_SECONDS,
                miniters=0,
                mininterval=REFRESH_SECONDS,
                leave=False,
                bar_format=layout,
            )

    def show(self, text: str | None = None, steps: int = 0) -> None:
        if self._bar is not None:
            if text:
                self._bar.set_description_str(text, refresh=False)
            self._bar.update(steps)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


def log(*cells: object) -> None:
    """One row of a table, at once."""
    print(" ".join(f"{cell!s:>{LOG_WIDTH}}" for cell in cells), flush=True)


def _interactive() -> bool:
    if "ipykernel" in sys.modules:
        return True
    try:
        return sys.stderr.isatty()
    except AttributeError, ValueError:  # a bare writer, or a closed file
        return False
