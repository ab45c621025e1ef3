"""Keeps several worker processes running. It imports neither Celery nor a provider SDK.

The workers stay in its process group and write to its output, so job control and log collectors
treat them all as one program.
"""

import logging
import math
import os
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from runyard.cli.terminal import notice
from runyard_workers.commands.stop_signals import StopSignals
from runyard_workers.commands.supervisor_link import LINK_VARIABLE, READY

log = logging.getLogger("runyard.supervisor")

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 10.0
# A worker that was up this long is restarted after the first pause again.
STEADY_SECONDS = 30.0
# A worker ends itself soon after its grace. This is for one that is frozen.
KILL_AFTER_GRACE_SECONDS = 12.0
_POLL_SECONDS = 0.05


class _Child:
    def __init__(self, command: Sequence[str]) -> None:
        self.ready_since = math.inf
        self._said = b""
        self._link, theirs = socket.socketpair()
        self._link.setblocking(False)
        with theirs:
            env = os.environ | {LINK_VARIABLE: str(theirs.fileno())}
            self.process = subprocess.Popen(command, env=env, pass_fds=[theirs.fileno()])

    @property
    def was_ready(self) -> bool:
        return self.ready_since < math.inf

    def has_ended(self) -> bool:
        """Also takes in what it has reported."""
        ended = self.process.poll() is not None
        with suppress(OSError):
            while data := self._link.recv(65_536):
                self._said += data
        if self._said.startswith(READY):
            self._said = self._said.removeprefix(READY)
            self.ready_since = time.monotonic()
        if ended:
            self._link.close()
        return ended

    @property
    def exit_status(self) -> int:
        """As a shell reports it."""
        status = self.process.returncode
        return 128 - status if status < 0 else status

    @property
    def why_it_ended(self) -> str:
        status = self.process.returncode
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        when = "" if self.was_ready else " while starting"
        return self._said.decode(errors="replace") or f"Worker process {self.process.pid} {how}{when}."


@dataclass
class _Slot:
    child: _Child
    pause: float = FIRST_PAUSE_SECONDS
    restart_at: float | None = None


class Supervisor:
    def __init__(self, command: Sequence[str], processes: int, grace: float, serving: str) -> None:
        self._command = command
        self._processes = processes
        self._grace = grace
        self._serving = serving
        self._slots: list[_Slot] = []
        self._signals = StopSignals()

    def run(self) -> int:
        """Returns the exit status."""
        with self._signals:
            try:
                if (failure := self._start()) is None:
                    self._keep_running()
            finally:
                status = self._stop()
        return failure or status

    def _start(self) -> int | None:
        """Gives an exit status if a worker cannot start."""
        for _ in range(self._processes):
            try:
                self._slots.append(_Slot(_Child(self._command)))
            except OSError as error:
                notice(f"Error: Cannot start a worker process: {error.strerror}. Lower --processes.", "red")
                return 1
        while not self._signals.received:
            for slot in self._slots:
                if slot.child.has_ended() and not slot.child.was_ready and not self._signals.received:
                    notice(f"Error: {slot.child.why_it_ended}", "red")
                    return slot.child.exit_status or 1
            if all(slot.child.was_ready for slot in self._slots):
                log.info("%d worker processes are ready: %s in each.", self._processes, self._serving)
                break
            time.sleep(_POLL_SECONDS)
        return None

    def _keep_running(self) -> None:
        while not self._signals.received:
            for slot in self._slots:
                self._tend(slot)
            time.sleep(_POLL_SECONDS)

    def _tend(self, slot: _Slot) -> None:
        now = time.monotonic()
        if slot.restart_at is None:
            if slot.child.has_ended():
                if now - slot.child.ready_since > STEADY_SECONDS:
                    slot.pause = FIRST_PAUSE_SECONDS
                _restart_later(slot, slot.child.why_it_ended)
        elif now >= slot.restart_at:
            try:
                slot.child, slot.restart_at = _Child(self._command), None
            except OSError as error:
                _restart_later(slot, f"Cannot start a worker process: {error.strerror}.")

    def _stop(self) -> int:
        children = [slot.child for slot in self._slots if not slot.child.has_ended()]
        # SIGTERM whatever came here: a worker ignores SIGINT, since a terminal sends that to the whole group.
        _signal_all(children, signal.SIGTERM)
        deadline = time.monotonic() + self._grace + KILL_AFTER_GRACE_SECONDS
        hurried = False
        while running := [child for child in children if not child.has_ended()]:
            if not hurried and signal.SIGINT in self._signals.received[1:]:
                hurried = True
                deadline = min(deadline, time.monotonic() + KILL_AFTER_GRACE_SECONDS)
                _signal_all([child for child in running if child.was_ready], signal.SIGQUIT)
            if time.monotonic() > deadline:
                deadline = math.inf
                log.warning("Killing %d worker process(es) that did not stop in time.", len(running))
                _signal_all(running, signal.SIGKILL)
            time.sleep(_POLL_SECONDS)
        # One that was still starting had no runs, so it does not matter how it ended.
        return max((child.exit_status for child in children if child.was_ready), default=0)


def _restart_later(slot: _Slot, why: str) -> None:
    log.warning("%s Starting another in %g s.", why, slot.pause)
    slot.restart_at = time.monotonic() + slot.pause
    slot.pause = min(2 * slot.pause, LONGEST_PAUSE_SECONDS)


def _signal_all(children: Sequence[_Child], number: int) -> None:
    for child in children:
        child.process.send_signal(number)
