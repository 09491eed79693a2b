"""`python -m camns_cvx` runs the `camns-cvx` command."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
