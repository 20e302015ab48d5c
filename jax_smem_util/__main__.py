"""The command line, as `jax-smem` or as `python -m jax_smem_util`."""

import os
import sys

from jax_smem_util._src.cli.main import main


def console_script() -> int:
  if not sys.flags.safe_path:  # The script's folder gives way, as with -m.
    sys.path[0] = os.getcwd()
  return main()


if __name__ == "__main__":
  sys.exit(main())
