"""A module per command, each with ``run(options)``, which returns the exit status."""
