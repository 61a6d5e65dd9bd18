"""`python -m cpe_opt` is `cpe-opt`."""

from cpe_opt.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
