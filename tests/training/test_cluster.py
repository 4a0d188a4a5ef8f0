"""Two gloo processes under torchrun."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support import TINY, assert_same_run, results_of, untimed_metrics

SETTINGS = [*TINY, "position=learned", "model.dropout=0"]
THREADS_AT_EXIT = """
import atexit, os, pathlib
@atexit.register
def show():
    names = [name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")]
    os.write(2, f"threads left: {names}\\n".encode())
"""


def torchrun(*overrides):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [*launcher, "-m", "poslab", "train", *SETTINGS, *overrides]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | loopback, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done


def test_two_processes_match_one_resume_and_write_one_wandb_run(cli, monkeypatch):
    assert cli("train", *SETTINGS, "run_dir=one").code == 0
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    Path("sitecustomize.py").write_text(THREADS_AT_EXIT)
    messages = torchrun("run_dir=two", "wandb.mode=offline").stderr
    # A thread of gloo's that is left at exit aborts the process now and then.
    left = re.findall(r"threads left: (.*)", messages)
    assert len(left) >= 2
    assert "gloo" not in str(left)
    assert results_of("two")["hardware"]["processes"] == 2
    assert len(list(Path().rglob("*.wandb"))) == 1
    for found, expected in zip(untimed_metrics("two"), untimed_metrics("one"), strict=True):
        assert found == pytest.approx(expected, rel=1e-4)
    assert "already finished" in torchrun("run_dir=two").stdout

    # A full disk at the last checkpoint stops the run, and leaves the one before.
    Path("cut/checkpoints").mkdir(parents=True)
    shutil.copy("two/config.yaml", "cut")
    Path("sitecustomize.py").write_text(
        "import errno, pathlib\n"
        "replace = pathlib.Path.replace\n"
        "def full(self, to):\n"
        "    if '0012.' in str(to): raise OSError(errno.ENOSPC, 'No space left on device')\n"
        "    return replace(self, to)\n"
        "pathlib.Path.replace = full\n"
    )
    with pytest.raises(AssertionError, match="No space left"):
        torchrun("run_dir=cut")
    Path("sitecustomize.py").unlink()
    assert "resuming after step 10" in torchrun("run_dir=cut").stderr
    assert_same_run("cut", "two")
