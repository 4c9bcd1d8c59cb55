import os
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings

from seqsym import plugins
from seqsym.cli import main

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")

# The tests run side by side, so each keeps to one thread, as do the commands that they start.
torch.set_num_threads(1)
os.environ |= {"OMP_NUM_THREADS": "1", "SEQSYM_OFFLINE": "1"}
os.environ.pop("SEQSYM_MIRROR", None)
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED = Path(os.environ.get("SEQSYM_TEST_DATA", Path(__file__).parents[2] / "shared")).resolve()


@pytest.fixture(scope="session", autouse=True)
def _never_the_users_cache(tmp_path_factory):
    os.environ["SEQSYM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Every test has an empty cache and working folder of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEQSYM_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    """No test finds a user's code that an earlier test has loaded."""
    monkeypatch.setattr(plugins, "_MET", {})
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def _short_readout(monkeypatch):
    monkeypatch.setattr("seqsym.bench.readout.SEQUENCES", 128)


@pytest.fixture(scope="session")
def shared():
    """Finds real data and the authors' reference values, which the project does not ship."""

    def find(relative):
        if not (SHARED / relative).exists():
            pytest.skip(f"needs {relative} in the folder that SEQSYM_TEST_DATA names")
        return SHARED / relative

    return find


class Cli:
    """Runs a command in this process. Strings are split at spaces; paths stay whole."""

    def invoke(self, *parts):
        words = [w for part in parts for w in (part.split() if isinstance(part, str) else [part])]
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)

    def __call__(self, *parts):
        result = self.invoke(*parts)
        assert result.exit_code == 0, result.output
        return result

    def refuses(self, *parts):
        """Return the message of a command that must fail, and with no traceback."""
        result = self.invoke(*parts)
        assert result.exit_code != 0, result.output
        assert f"\n{result.stderr}".count("\nError: ") == 1, result.stderr
        return result.stderr.partition("Error: ")[2]


@pytest.fixture(scope="session")
def cli():
    return Cli()


class Mirror(ThreadingHTTPServer):
    """Serves `files` by name. Each request first takes a fault from `faults`, if one is left."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.requests, self.pauses = {}, [], [], []
        self.closing = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        fault = self.server.faults.pop(0) if self.server.faults else None
        body = self.server.files.get(self.path.rpartition("/")[2])
        if fault == "html":
            body = b"<html><body>Please sign in</body></html>"
        if isinstance(fault, int) or body is None:
            self.send_error(fault if isinstance(fault, int) else 404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault in ("drop", "stall") else body)
        if fault == "stall":
            self.server.closing.wait(10)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    server = Mirror()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("SEQSYM_MIRROR", server.url)
    monkeypatch.setenv("SEQSYM_OFFLINE", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("seqsym.sources.download.sleep", server.pauses.append)
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()
