"""The command line: python -m jax_smem_util COMMAND."""

import sys

from jax_smem_util._src.cli.main import main

if __name__ == "__main__":
  sys.exit(main())
