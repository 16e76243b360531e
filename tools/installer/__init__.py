"""The installer that `make dist` writes: one shell file that holds hpcenv, its dependencies and a Python."""
