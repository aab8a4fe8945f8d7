"""Runs a call in a process of its own, so that a crash or a hang costs only that call.

The process is a plain child of whoever calls, be that a thread or a Dask worker, and serves call after call. It stops
when its standard input closes. So it also stops, and removes its temporary files, when its parent is killed.
"""

import _thread
import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from netfmt.errors import NetfmtError

T = TypeVar("T")

# How long a process has to clean up after it is told to stop.
_GRACE_SECONDS = 3.0
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from netfmt.conversion.isolation import serve; serve()"


class CrashError(NetfmtError):
    """The process died. `pid` is the one that it had."""

    def __init__(self, message: str, pid: int, timed_out: bool) -> None:
        super().__init__(message)
        self.pid, self.timed_out = pid, timed_out


class _Process:
    def __init__(self) -> None:
        # In a session of its own, it hears of Ctrl-C from its parent alone, and so only once.
        command = [sys.executable, "-c", _SERVE, *map(os.path.abspath, sys.path)]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._is_started = False

    def call(self, function: Callable[..., T], arguments: tuple[Any, ...], timeout: float | None) -> T:
        assert self._child.stdin and self._child.stdout
        request, expired = pickle.dumps((function, arguments)), threading.Event()

        def expire() -> None:
            expired.set()
            self.stop()

        timer = threading.Timer(timeout or 0, expire)
        try:
            self._is_started = self._is_started or pickle.load(self._child.stdout)  # starting does not count as work
            if timeout:
                timer.start()
            pickle.dump(request, self._child.stdin)
            self._child.stdin.flush()
            result: T = pickle.load(self._child.stdout)
            return result
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.stop()
            ending = f"signal {-status}" if (status := self._child.returncode) < 0 else f"exit status {status}"
            reason = f"the process that was converting it died, with {ending}"
            message = f"it took longer than {timeout:g} s" if expired.is_set() else reason
            raise CrashError(message, self._child.pid, expired.is_set()) from None
        finally:
            timer.cancel()

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None and not (self._child.stdin and self._child.stdin.closed)

    def tell_to_stop(self) -> None:
        assert self._child.stdin
        with contextlib.suppress(OSError):
            self._child.stdin.close()

    def stop(self) -> None:
        self.tell_to_stop()
        try:
            self._child.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()


class Processes:
    """As many processes as there are calls at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Process] = []
        self._all: set[_Process] = set()
        self._is_closed = False

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """`function` must not raise. Raises CrashError if the process dies, or is stopped after `timeout` seconds."""
        with self._lock:
            if self._is_closed:
                raise CrashError("the run was stopped", 0, timed_out=False)
            self._all = {process for process in self._all if process.is_running}
            self._idle = [process for process in self._idle if process in self._all]
            process = self._idle.pop() if self._idle else _Process()
            self._all.add(process)
        result = process.call(function, arguments, timeout)
        with self._lock:
            self._idle.append(process)
        return result

    def close(self) -> None:
        """Interrupt what is running, and wait until it has cleaned up."""
        with self._lock:
            self._is_closed = True
        for process in self._all:
            process.tell_to_stop()
        for process in self._all:
            process.stop()


def serve() -> None:
    """The child's side: answer each request until the input closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the answers
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        threading.Thread(target=_listen, args=(requests,), daemon=True).start()
        answer: object = True
        while True:
            answers.write(pickle.dumps(answer))
            answers.flush()
            function, arguments = pickle.loads(requests.get())
            answer = function(*arguments)
    os._exit(1)


def _listen(requests: "queue.SimpleQueue[bytes]") -> None:
    with contextlib.suppress(EOFError, pickle.UnpicklingError), os.fdopen(os.dup(0), "rb") as stream:
        while True:
            requests.put(pickle.load(stream))
    if sys.platform == "win32":
        _thread.interrupt_main()
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)
