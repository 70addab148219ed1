"""`python -m nanlint_server` is the `nanlint` command."""

import sys

from nanlint_server.cli import main

if __name__ == "__main__":
    sys.exit(main())
