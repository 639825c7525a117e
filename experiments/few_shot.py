"""`python -m experiments.few_shot --help`"""

import sys

from ec2_jax.cli import main

if __name__ == "__main__":
    main(["few_shot", *sys.argv[1:]])
