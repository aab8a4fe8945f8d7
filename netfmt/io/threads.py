"""A second thread for reading, writing and checksums.

concurrent.futures refuses work once Python is exiting, which is when many programs save their last checkpoint.
"""

import contextlib
import threading
from collections.abc import Callable
from queue import SimpleQueue


class Helper:
    """Runs tasks that each give a number, in order. Leaving its `with` block waits for them all."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], int] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[int | BaseException] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> "Helper":
        with contextlib.suppress(RuntimeError):  # no thread is to be had, as in some Pythons at exit
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._thread.is_alive():
            self._tasks.put(None)
            self._thread.join()

    def start(self, task: Callable[[], int]) -> None:
        if self._thread.is_alive():
            self._tasks.put(task)
        else:
            self._run(task)

    def result(self) -> int:
        """Wait for the oldest task whose result has not been taken."""
        outcome = self._outcomes.get()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _serve(self) -> None:
        while task := self._tasks.get():
            self._run(task)
            del task  # it may hold a whole tensor

    def _run(self, task: Callable[[], int]) -> None:
        try:
            self._outcomes.put(task())
        except BaseException as error:
            self._outcomes.put(error)
