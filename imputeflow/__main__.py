"""Entry point of `python -m imputeflow`, which is equivalent to the `imputeflow` command."""

from imputeflow.cli import main

if __name__ == "__main__":
    main()
