import sys

from gr_framework.cli import main

sys.exit(main())
