"""`python -m experiments.pretrain --help`"""

import sys

from ec2_jax.cli import main

if __name__ == "__main__":
    main(["pretrain", *sys.argv[1:]])
