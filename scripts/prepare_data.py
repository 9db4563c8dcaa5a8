"""Convert a public download to its part of the data directory. Run with --help for the usage."""

from data_preparation.cli import main

if __name__ == "__main__":
    main()
