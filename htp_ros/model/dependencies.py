"""Errors for optional libraries that are missing, with the command that installs them."""

import importlib
import sys

from htp_ros.core.errors import InputError


def format_install_command(*packages: str) -> str:
    """Return the pip command that installs `packages` for the running interpreter."""
    # Naming the installed NumPy stops pip from replacing it: ROS was built against it.
    numpy_pin = [f"numpy=={sys.modules['numpy'].__version__}"] if "numpy" in sys.modules else []
    return " ".join([sys.executable, "-m pip install", *packages, *numpy_pin])


def require_torch(purpose: str) -> None:
    """Import torch, or raise an `InputError` that names `purpose` and the install command."""
    try:
        importlib.import_module("torch")
    except (ImportError, OSError) as error:  # OSError: one of its shared libraries is missing
        raise InputError(
            f"{purpose} needs torch, which cannot be imported ({summarize_error(error)}). "
            f"Fix: {format_install_command('torch')}"
        ) from None


def summarize_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type if it has no message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
