"""Human trajectory prediction for ROS 2. colcon installs its own copy of this file: no API here."""

from pkgutil import extend_path

# Without this a checkout would hide the generated htp_ros.msg of a built workspace.
__path__ = extend_path(__path__, __name__)
