"""Two hosts on one machine: network namespaces with their own names and addresses. It needs iproute2, and root."""

import os
import subprocess
from contextlib import ExitStack

ADDRESSES = {"one": "10.213.7.1", "two": "10.213.7.2"}
# Stands in for ssh. As on Debian, a host's own name has a loopback address.
ENTER = """#!/bin/sh
case $1 in one | {one}) name=one ;; *) name=two ;; esac
shift
exec ip netns exec {prefix}$name unshare --uts --mount \\
    sh -c "hostname $name && mount --bind {folder}/hosts-$name /etc/hosts && $*"
"""


class Hosts(ExitStack):
    """They exist inside a `with` block. A link `rate` is written as for tc, such as "1gbit"."""

    def __init__(self, folder, rate=None):
        super().__init__()
        self.folder, self.rate, self.prefix, self.enter = folder, rate, f"hpcml{os.getpid()}", folder / "enter"

    def __enter__(self):
        self.enter.write_text(ENTER.format(**ADDRESSES, prefix=self.prefix, folder=self.folder))
        self.enter.chmod(0o755)
        with ExitStack() as stack:
            for name in ADDRESSES:
                subprocess.run(["ip", "netns", "add", self.prefix + name], check=True)
                stack.callback(self._remove, name)
                known = ADDRESSES | {"localhost": "127.0.0.1", name: "127.0.1.1"}
                (self.folder / f"hosts-{name}").write_text("".join(f"{at} {host}\n" for host, at in known.items()))
            self.run("one", f"ip link add wire type veth peer name wire netns {self.prefix}two")
            for name, address in ADDRESSES.items():
                for line in (f"address add {address}/24 dev wire", "link set wire up", "link set lo up"):
                    self.run(name, f"ip {line}")
                if self.rate:
                    self.run(name, f"tc qdisc add dev wire root tbf rate {self.rate} burst 256k latency 50ms")
            self.push(stack.pop_all())
        return self

    def run(self, name, line):
        subprocess.run(["ip", "netns", "exec", self.prefix + name, *line.split()], check=True)

    def processes(self, name):
        return subprocess.check_output(["ip", "netns", "pids", self.prefix + name], text=True).split()

    def mpirun(self, each=1):
        """The start of a command that runs ranks on both. What follows it passes through a shell."""
        options = f"--mca plm_rsh_agent {self.enter} --bind-to none -H one:{each},two:{each}"
        return [self.enter, "one", f"mpirun {options}"]

    def _remove(self, name):
        subprocess.run(["kill", "-KILL", *self.processes(name)], capture_output=True)
        subprocess.run(["ip", "netns", "delete", self.prefix + name], check=True)
