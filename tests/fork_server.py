"""Run the command in a process forked from one that has done the imports, which are most of a short run.

multiprocessing's fork server would not do: its children skip the interpreter's own exit.
"""

import atexit
import functools
import gc
import importlib
import os
import pickle
import pkgutil
import resource
import runpy
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

# Python and the libraries read these as they start, so each setting of them needs a server of its own.
_READ_AT_START = ("PYTHON", "HOME", "LD_", "LANG", "LC_", "TZ", "HDF5", "FSSPEC", "AWS")
_LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE)


def run_forked(arguments, cwd="."):
    """Like subprocess.run with captured text. The child gets our stdin, environment, umask and limits."""
    settings = frozenset(each for each in os.environ.items() if each[0].startswith(_READ_AT_START))
    os.umask(umask := os.umask(0))
    limits = {each: resource.getrlimit(each) for each in _LIMITS}
    request = arguments, Path(cwd).absolute(), dict(os.environ), umask, limits
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with theirs:
            descriptors = [theirs.fileno(), 0, stdout.fileno(), stderr.fileno()]
            socket.send_fds(_server(os.getpid(), settings), [b"."], descriptors)
        ours.sendall(pickle.dumps(request))
        status = int(ours.recv(16))
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


@functools.cache
def _server(pid, settings):
    """The socket to a server for this process and these variables. Closing it ends the server."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=Path(__file__).parent.parent,
            # The command sets this before it imports NumPy.
            env={"OPENBLAS_NUM_THREADS": "1", **dict(settings)},
            stdin=theirs,
            stdout=subprocess.DEVNULL,
        )
    atexit.register(process.wait)
    atexit.register(process.terminate)
    atexit.register(ours.close)
    return ours


def _import_the_product():
    import reshape_store.cli
    import reshape_store.sources

    for name in ("analyze", "convert", "verify"):
        getattr(reshape_store, name)
    for name in ("cli.analyze", "cli.stores", "pipeline.info", "pipeline.many_files", "pipeline.transpose"):
        importlib.import_module(f"reshape_store.{name}")
    for module in pkgutil.walk_packages(reshape_store.sources.__path__, "reshape_store.sources."):
        importlib.import_module(module.name)
    gc.freeze()


def _serve():
    """Fork for each request. Returns only in a child, which then has what the request asked for."""
    with socket.socket(fileno=os.dup(0)) as requests:
        while descriptors := socket.recv_fds(requests, 1, 4)[1]:
            reply, *streams = descriptors
            with socket.socket(fileno=reply) as client, client.makefile("rb") as incoming:
                request = pickle.load(incoming)
                if not (child := os.fork()):
                    return _inherit(streams, *request)
                for each in streams:
                    os.close(each)
                client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    sys.exit()


def _inherit(streams, arguments, cwd, environment, umask, limits):
    for number, each in enumerate(streams):
        os.dup2(each, number)
        os.close(each)
    sys.argv[1:] = arguments
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    os.umask(umask)
    for each in limits.items():
        resource.setrlimit(*each)


if __name__ == "__main__":
    _import_the_product()
    _serve()
    runpy.run_module("reshape_store", run_name="__main__")
