"""The runtimes that can run a restorer, one module for each."""
