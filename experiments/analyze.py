"""`python -m experiments.analyze --help`"""

import sys

from ec2_jax.cli import main

if __name__ == "__main__":
    main(["analyze", *sys.argv[1:]])
