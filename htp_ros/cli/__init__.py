"""The `htp` command, with one module for each subcommand."""
