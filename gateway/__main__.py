import sys

from understudy.gateway.cli.main import main

sys.exit(main())
