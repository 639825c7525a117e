"""`python -m experiments.demo --help`"""

import sys

from ec2_jax.cli import main

if __name__ == "__main__":
    main(["demo", *sys.argv[1:]])
