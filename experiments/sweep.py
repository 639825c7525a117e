"""`python -m experiments.sweep --help`"""

import sys

from ec2_jax.cli import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])
