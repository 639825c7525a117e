"""`python -m experiments.evaluate --help`"""

import sys

from ec2_jax.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
