"""Programs that are copied into a job's folder. They import nothing from hpcenv, and run on Python 3.6."""
