"""python -m hpcenv"""

import sys

from hpcenv.cli.entry import main

sys.exit(main())
