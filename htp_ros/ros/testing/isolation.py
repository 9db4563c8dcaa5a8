"""Isolates the DDS traffic of the demo, the tests and the benchmarks from robots and each other."""

import os
import socket
from functools import cache

DOMAIN_IDS = range(40, 100)  # valid on Linux, and above the low ids that robots use
DDS_BASE_PORT = 7400
DDS_PORTS_PER_DOMAIN = 250


@cache
def isolate_dds_domain() -> socket.socket:
    """Restrict this process and its children to loopback, on a domain id that no other run uses.

    Call this before `rclpy.init`.

    Returns:
        The socket that locks the domain id. The cache keeps it open until the process exits.
    """
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    for variable in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER"):
        os.environ.pop(variable, None)
    lock_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    for domain_id in DOMAIN_IDS:
        # DDS itself uses the last port of a domain only for a 120th participant.
        last_port = DDS_BASE_PORT + DDS_PORTS_PER_DOMAIN * (domain_id + 1) - 1
        try:
            lock_socket.bind(("127.0.0.1", last_port))
        except OSError:
            continue
        os.environ["ROS_DOMAIN_ID"] = str(domain_id)
        return lock_socket
    raise OSError(f"DDS domains {DOMAIN_IDS[0]} to {DOMAIN_IDS[-1]} are all in use")
