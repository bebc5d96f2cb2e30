"""Runs the examples of a page as a reader would: in order, in one folder, against the server that the page starts."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tests.serving import COMMAND, running_server

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_CURL = 'curl() { command curl --silent --show-error --fail-with-body "$@"; }'


def blocks(page):
    """Each with its language."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


class Reader(ExitStack):
    def __init__(self, folder, server=None):
        super().__init__()
        self.folder, self.server = folder, server

    def follow(self, language, text):
        if language == "yaml" and (name := re.match(r"# (\S+\.yaml)\n", text)):
            (path := self.folder / name[1]).parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif language == "python":
            self.run(sys.executable, "-c", text)
        elif language == "sh":
            commands, *served = re.split(r"^clserve serve (?!--help)(.*)\n\Z", text, flags=re.MULTILINE)
            printed = self.run("bash", "-euc", f"{_CURL}\n{commands}")
            for name, expected in re.findall(r"^# (\w+): (.*)", commands, re.MULTILINE):
                output = json.loads(printed)["outputs"][name]
                found = np.reshape(output["data"], output["shape"]).astype(float)
                np.testing.assert_allclose(found, np.array(json.loads(expected), float), atol=1e-5, strict=True)
            if served:
                self._serve(served[0])

    def run(self, *command):
        *start, text = command
        if self.server:
            text = text.replace("localhost:8000", self.server.url.removeprefix("http://"))
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            [*start, text], cwd=self.folder, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def _serve(self, flags):
        """Whatever the page says, it listens only on loopback, and on ports that are free."""
        self.close()
        flags = re.sub(r"tcp://\*:\d+", "tcp://127.0.0.1:0", flags)
        own = "--host", "127.0.0.1", "--port", "0"
        self.server = self.enter_context(running_server(*shlex.split(flags), *own, command=COMMAND, folder=self.folder))
