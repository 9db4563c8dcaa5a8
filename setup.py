"""For pip, which installs everything but the nodes. colcon reads CMakeLists.txt instead."""

from pathlib import Path
from xml.etree import ElementTree

from setuptools import setup

ROOT_DIRECTORY = Path(__file__).parent
PACKAGE_MANIFEST = ElementTree.parse(ROOT_DIRECTORY / "package.xml")

setup(
    version=PACKAGE_MANIFEST.findtext("version"),
    description=PACKAGE_MANIFEST.findtext("description"),
    install_requires=(ROOT_DIRECTORY / "requirements.txt").read_text(encoding="utf-8"),
)
