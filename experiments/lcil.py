"""`python -m experiments.lcil --help`"""

import sys

from ec2_jax.cli import main

if __name__ == "__main__":
    main(["lcil", *sys.argv[1:]])
