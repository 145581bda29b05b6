"""The address at which other hosts reach this one."""

import ipaddress
import os
import socket

import psutil


def reachable_address() -> str:
    """Debian gives a host's own name a loopback address, which Gloo would announce to the other hosts.

    The first interface that is up then stands in for it, unless GLOO_SOCKET_IFNAME names one.
    """
    is_up = {name: stats.isup for name, stats in psutil.net_if_stats().items()}
    outward = {
        name: entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family == socket.AF_INET and is_up.get(name) and not ipaddress.ip_address(entry.address).is_loopback
    }
    if named := outward.get(os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]):
        return named
    if not outward or _own_address() in outward.values():
        return socket.gethostname()
    name = next(iter(outward))
    os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    return outward[name]


def _own_address() -> str | None:
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError:
        return None
