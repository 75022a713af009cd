import sys

from pipeline.node.eks.steps import main

sys.exit(main(sys.argv[1:]))
