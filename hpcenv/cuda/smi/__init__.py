"""Read nvidia-smi: run here, captured on another node, or saved in a file."""

from hpcenv.cuda.smi.detect import parse
from hpcenv.cuda.smi.files import read_file
from hpcenv.cuda.smi.live import from_run, read_here, with_capabilities

__all__ = ["from_run", "parse", "read_file", "read_here", "with_capabilities"]
