"""`python -m reshape_store` is the command line."""

from reshape_store.cli import main

main()
