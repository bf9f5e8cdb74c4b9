"""The signals that stop a command. Each of them lets it remove its containers first."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_OUTPUTS = (1, 2)


def hold_signals() -> None:
    """An interrupt waits until `release_signals` is called."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """SIGTERM acts as Ctrl-C does, and a hangup as SIGTERM does. A signal that is ignored, as by nohup, stays so."""
    terminals = [descriptor for descriptor in _OUTPUTS if os.isatty(descriptor)]

    def hang_up(*_: object) -> None:
        # Both the shell and the kernel send it, and a second signal would skip the clean-up.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        for descriptor in terminals:
            if not os.isatty(descriptor):  # The terminal has gone, and each write to it would fail.
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        os.kill(os.getpid(), signal.SIGTERM)

    handlers: dict[int, Callable[..., None]] = {signal.SIGTERM: signal.default_int_handler, signal.SIGHUP: hang_up}
    replaced = []
    if threading.current_thread() is threading.main_thread():
        replaced = [number for number in handlers if signal.getsignal(number) == signal.SIG_DFL]
    for number in replaced:
        signal.signal(number, handlers[number])
    try:
        yield
    finally:
        for number in replaced:
            signal.signal(number, signal.SIG_DFL)
