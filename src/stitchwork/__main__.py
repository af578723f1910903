"""`python -m stitchwork`, for launchers that want a module, as torchrun does."""

from stitchwork.cli.main import main

if __name__ == "__main__":
    main()
