"""A playbook run that a test can interrupt, or act beside."""

import contextlib
import json
import os
import signal
import subprocess

from ansible_collections.railyard.fabric.plugins.module_utils._common.children import process_tree

from lab.host import PROJECT


class Controller(contextlib.AbstractContextManager):
    def __init__(self, cluster, playbook, **variables):
        self.temporary = cluster.directory / "controller"
        self.output = ""
        self._cluster = cluster
        self._process = subprocess.Popen(
            ["ansible-playbook", "-i", cluster.inventory, playbook, "-e", json.dumps(variables)],
            cwd=PROJECT,
            env={**os.environ, **cluster.ansible_environment(), "ANSIBLE_LOCAL_TEMP": str(self.temporary)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def read_until(self, *texts):
        """Until lines have come that hold these, in turn."""
        for text in texts:
            while text not in (line := self._process.stdout.readline()):
                assert line, f"The run ended before {text!r}:\n{self.output}"
                self.output += line
            self.output += line

    def finish(self):
        """The report."""
        self.output += self._process.stdout.read()
        self._process.wait()
        print(self.output)
        path = self._cluster.reports / "report.json"
        return json.loads(path.read_text()) if path.exists() else None

    def __exit__(self, *_exception):
        """Kill it and its workers, with no warning."""
        if self._process.poll() is None:
            self._process.send_signal(signal.SIGSTOP)
            for pid in process_tree(self._process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self._process.wait()
        self._process.stdout.close()
