import sys

from rlrobot.cli import main

sys.exit(main())
