"""`python -m barrow` is the `barrow` command."""

from barrow.cli import main

main(prog_name="barrow")
