import sys

from pipeline.node.autodriver.service import main

sys.exit(main())
