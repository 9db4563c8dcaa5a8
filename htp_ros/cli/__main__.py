"""`python -m htp_ros.cli` is equivalent to `htp`."""

import sys

from htp_ros.cli.main import main

if __name__ == "__main__":  # Training's worker processes import this module again.
    sys.exit(main())
