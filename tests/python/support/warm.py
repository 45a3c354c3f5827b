"""A Python that starts with PyTorch imported, which saves each process several seconds.

`python()` is the path of a command that takes a script, `-c` or `-m`, as sys.executable does. It
hands its arguments, variables, folder and streams to a server, whose fork does the work and ends
as any interpreter ends. The command passes signals on, and ends as the fork did.

Forks share their addresses and the seed of hash(), which would hide ranks that depend on them. So
even and odd ranks have a server each. Variables that PyTorch reads at its import come too late.
"""

import atexit
import contextlib
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys

# An optimizer's first use imports _dynamo, which takes as long as torch itself.
PRELOADED = ["torch", "torch._dynamo", "torch.distributed.run"]
PASSED_ON = [signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2]
STREAMS = [0, 1, 2]
SERVER_COUNT = 2
MAX_REQUEST_BYTES = 1 << 20
VARIABLE = "SW_TEST_PYTHON"  # through which a test's own pytest finds the same servers


def python():
    if os.environ.get("SW_TEST_DEVICE") == "cuda":  # CUDA doesn't survive a fork
        return sys.executable
    if VARIABLE not in os.environ:
        os.environ[VARIABLE] = _start_servers()
    return os.environ[VARIABLE]


def _start_servers():
    import shlex  # here, since the command itself must start quickly
    import subprocess
    import tempfile

    folder = tempfile.TemporaryDirectory(prefix="sw-warm-")
    atexit.register(folder.cleanup)
    env = os.environ | {"OMP_NUM_THREADS": "1"}  # nor do threads
    for number in range(SERVER_COUNT):
        with _socket() as listener:
            listener.bind(f"{folder.name}/{number}")
            listener.listen(socket.SOMAXCONN)
            argv = [sys.executable, __file__, "serve", str(listener.fileno())]
            options = {"stdin": subprocess.PIPE, "pass_fds": [listener.fileno()], "env": env}
            atexit.register(subprocess.Popen(argv, **options).communicate)
    path = f"{folder.name}/python"
    with open(path, "w") as script:
        words = shlex.join([sys.executable, "-IS", __file__, "ask", folder.name])
        script.write(f'#!/bin/sh\nexec {words} "$@"\n')
    os.chmod(path, 0o700)
    return path


def _socket():
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _ask(folder, words):
    with _socket() as server:
        server.connect(f"{folder}/{int(os.environ.get('RANK', 0)) % SERVER_COUNT}")
        socket.send_fds(server, [marshal.dumps((words, dict(os.environ), os.getcwd()))], STREAMS)
        for number in PASSED_ON:
            signal.signal(number, lambda number, _: server.send(bytes([number])))
        status = int(server.recv(16))
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def _serve(listener):
    """Returns a command's connection in a fork. The server ends with its standard input."""
    gc.disable()
    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()  # or each fork's collections would copy every page
    gc.enable()
    signal.signal(signal.SIGCHLD, _reap)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return client
        client.close()
    os._exit(0)


def _reap(*_):
    """Unlike ignoring the signal, this lets `time` count the forks."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _supervise(client):
    """Returns the request in a second fork, whose end the first one reports."""
    import threading

    request, streams, *_ = socket.recv_fds(client, MAX_REQUEST_BYTES, len(STREAMS))
    for stream, number in zip(streams, STREAMS, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    pid = os.fork()
    if pid == 0:
        client.close()
        return marshal.loads(request)

    def pass_signals_on():
        with contextlib.suppress(ConnectionError, ProcessLookupError):
            while number := client.recv(1):
                os.kill(pid, number[0])
            os.kill(pid, signal.SIGKILL)  # as the command was

    threading.Thread(target=pass_signals_on).start()
    with contextlib.suppress(ConnectionError):
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _become(words, variables, folder):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    importlib.import_module("torch").seed()
    importlib.import_module("numpy.random").seed()
    if words[0] == "-u":
        words = words[1:]
        sys.stdout.reconfigure(write_through=True)
    first = folder if words[0] in ("-c", "-m") else os.path.dirname(os.path.abspath(words[0]))
    sys.path[:0] = [first, *filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))]
    if words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        sys.modules["__main__"] = main = type(sys)("__main__")
        exec(compile(words[1], "<string>", "exec"), vars(main))
    elif words[0] == "-m":
        sys.argv = words[1:]
        sys.modules.pop(words[1], None)
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "ask":
        _ask(sys.argv[2], sys.argv[3:])
    del sys.path[0]  # this folder
    _become(*_supervise(_serve(socket.socket(fileno=int(sys.argv[2])))))
