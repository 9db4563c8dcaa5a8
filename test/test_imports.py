"""Every module imports. On the oldest libraries that also evaluates every annotation."""

import importlib
import pkgutil

import htp_ros

SKIPPED_PREFIXES = ("htp_ros.ros.", "htp_ros.msg", "htp_ros.htp_ros_s__", "htp_ros.cli.__main__")


def test_every_module_that_needs_no_ros_imports():
    module_names = [
        module.name
        for module in pkgutil.walk_packages(htp_ros.__path__, "htp_ros.")
        if not module.name.startswith(SKIPPED_PREFIXES)
    ]
    for name in module_names:
        importlib.import_module(name)
    assert len(module_names) > 100
