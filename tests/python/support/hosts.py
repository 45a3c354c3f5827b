"""The trainer under Open MPI 5, on the test hosts of scripts/hosts.sh."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.command import BUILD, ROOT, TIMEOUT_S, Command
from support.running import wait_until

HOSTS = ROOT / "scripts/hosts.sh"
# As docs/clusters.md has them.
SURVIVING = ["--with-ft", "ulfm", "--prtemca", "oob_tcp_keepalive_time", "0"]


def run_or_skip(*argv):
    result = subprocess.run(argv, capture_output=True, text=True)
    if result.returncode:
        pytest.skip(result.stderr.strip())
    return result.stdout.strip()


def build_with_open_mpi_5():
    """Gives the command, unoptimised since that builds fastest, and its mpirun."""
    prefix, folder = Path(run_or_skip(ROOT / "scripts/open-mpi-5.sh")), BUILD / "open-mpi-5"
    options = ["-DCMAKE_BUILD_TYPE=None", "-DSW_CUDA=OFF", f"-DMPI_C_COMPILER={prefix}/bin/mpicc"]
    options += ["-DCMAKE_C_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
    options += ["-GNinja"] if shutil.which("ninja") else []
    environment = {"OMPI_CC": "cc", **os.environ}  # it asks for the compiler that built it
    for words in (
        ["-S", ROOT, "-B", folder, *options],
        ["--build", folder, "-j2", "--target", "shardwright_command"],
    ):
        result = subprocess.run(["cmake", *words], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    return Command(folder / "shardwright"), str(prefix / "bin/mpirun")


class Cluster:
    """Hosts numbered from 1, and a shell on their switch. All ends with the `with` block."""

    def __init__(self, host_count, ranks_per_host):
        run_or_skip(HOSTS, "1", "1", "true")
        self.hosts, self.ranks_per_host = range(1, host_count + 1), ranks_per_host
        argv = [HOSTS, str(host_count), "10000", "sh"]
        self.shell = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.shell.communicate(timeout=TIMEOUT_S)

    def __call__(self, line):
        """Runs a line on the switch, and gives the words of its output."""
        print(f"echo $( {line} )", file=self.shell.stdin, flush=True)
        return self.shell.stdout.readline().split()

    def start(self, command, mpirun, out, **settings):
        self.log_path, self.status_path = out.with_suffix(".log"), out.with_suffix(".status")
        self.status_path.write_text("")
        self.log_path.write_text("")
        places = ",".join(f"10.78.0.{host}:{self.ranks_per_host}" for host in self.hosts)
        launcher = [mpirun, *SURVIVING, "--host", places, "--bind-to", "none"]
        line = shlex.join(command.argv("train", launcher=launcher, out=out, **settings))
        self(f"({line}; echo $? >{self.status_path}) </dev/null >{self.log_path} 2>&1 &")

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def status(self):
        """mpirun's, or None while it runs."""
        text = self.status_path.read_text()
        return int(text) if text else None

    def wait_until(self, condition, interval_s=0.05):
        """Or until mpirun has ended."""
        try:
            wait_until(lambda: condition() or self.status is not None, interval_s)
        except AssertionError:
            pytest.fail(f"it hangs:\n{self.log}")

    def finish(self):
        """Gives mpirun's status, once the hosts are empty."""
        self.wait_until(lambda: False)
        wait_until(lambda: not any(map(self.processes, self.hosts)), 0.05)
        return self.status

    def processes(self, host):
        return self(f"ip netns pids host{host}")

    def ranks(self, *hosts):
        """Their process ids, by their numbers at the start."""
        files = " ".join(f"/proc/{pid}/environ" for host in hosts for pid in self.processes(host))
        found = self(f"grep -sHz ^OMPI_COMM_WORLD_RANK= /dev/null {files} | tr '\\0' ' '")
        return {int(word.split("=")[1]): word.split("/")[2] for word in found}

    def signal(self, name, pids):
        self(f"kill -{name} {' '.join(pids)} 2>&-")

    def cut_off(self, host):
        self(f"ip link set port{host} nomaster")

    def reconnect(self, host):
        self(f"ip link set port{host} master switch")

    def split(self, *hosts):
        """Those hosts reach the switch, where mpirun is, but no longer each other."""
        for host in hosts:
            self(f"ip link set port{host} type bridge_slave isolated on")
