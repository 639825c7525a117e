"""`python -m experiments.ec_game --help`"""

import sys

from ec2_jax.cli import main

if __name__ == "__main__":
    main(["ec_game", *sys.argv[1:]])
