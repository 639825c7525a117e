"""`python -m experiments.serve --help`"""

import sys

from ec2_jax.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
