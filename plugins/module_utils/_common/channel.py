"""JSON messages over a child's stdin and stdout, mixed with whatever a login script or library prints."""

from __future__ import annotations

import collections
import contextlib
import json
import queue
import subprocess
import sys
import threading
from typing import IO, Any, Callable

from .codec import encode
from .control import MAX_MESSAGE_BYTES
from .redaction import redact

_MARK = "railyard:"

# Safe inside single quotes in sh and csh. It announces that it is ready, since a login script may consume stdin.
STUB = (
    f'import sys,json;print();print("{_MARK}{{}}",flush=True);'
    'm=json.loads(sys.stdin.buffer.readline());exec(m["sources"]["_common.loader"]);load(m)'
)


class ChannelError(Exception):
    """The child exited, timed out or sent an invalid message."""


class ChannelTimeoutError(ChannelError):
    pass


def send_to_parent(message: Any) -> None:
    sys.stdout.write(f"\n{_MARK}{json.dumps(message, default=encode)}\n")
    sys.stdout.flush()


class Child:
    """A process whose command line ends in `python -c STUB`."""

    def __init__(self, argv: list[str], on_output: Callable[[str], None] | None = None, **options: Any) -> None:
        self.output: collections.deque[str] = collections.deque(maxlen=30)
        self._on_output = on_output
        self._messages: queue.Queue[str | None] = queue.Queue()
        pipe = subprocess.PIPE
        self.process: Any = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, **options)
        self._stderr_reader = threading.Thread(target=self._read, args=(self.process.stderr,), daemon=True)
        self._stderr_reader.start()
        threading.Thread(target=self._read_messages, daemon=True).start()

    def _read(self, stream: IO[bytes]) -> None:
        for raw in iter(lambda: stream.readline(MAX_MESSAGE_BYTES), b""):
            line = raw.decode(errors="replace").rstrip()
            if line.startswith(_MARK):
                self._messages.put(line[len(_MARK) :])
            elif line:
                self.output.append(line[:500])
                if self._on_output:
                    self._on_output(line)

    def _read_messages(self) -> None:
        self._read(self.process.stdout)
        self._stderr_reader.join(2)
        self._messages.put(None)

    def load(self, sources: dict[str, str], entry: str, arguments: Any, timeout_s: float) -> None:
        """Have the child call `main(arguments, sources)` of the module `entry`."""
        self.receive(timeout_s)
        self.send({"sources": sources, "entry": entry, "arguments": arguments})

    def send(self, message: Any) -> None:
        # If the child has exited, the next receive() reports that, with its last output.
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(message, default=encode).encode() + b"\n")
            self.process.stdin.flush()

    def receive(self, timeout_s: float) -> Any:
        try:
            line = self._messages.get(timeout=max(timeout_s, 0))
        except queue.Empty:
            raise ChannelTimeoutError(self._with_output(f"no response in {timeout_s:.0f} s")) from None
        if line is None:
            self._messages.put(None)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(2)
            raise ChannelError(self._with_output(f"it exited with status {self.process.returncode}"))
        try:
            return json.loads(line)
        except ValueError:
            raise ChannelError(self._with_output("it sent an invalid message")) from None

    def _with_output(self, message: str) -> str:
        last = list(map(redact, list(self.output)[-3:]))
        return f"{message}: {' / '.join(last)}" if last else message
