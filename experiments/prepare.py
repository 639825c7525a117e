"""`python -m experiments.prepare --help`"""

import sys

from ec2_jax.cli import main

if __name__ == "__main__":
    main(["prepare", *sys.argv[1:]])
