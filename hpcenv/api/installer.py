"""What an install job runs on its node: python -m hpcenv.api.installer FOLDER"""

import sys
from pathlib import Path

from hpcenv.builder.job import run_installer

if __name__ == "__main__":
    sys.exit(run_installer(Path(sys.argv[1])))
