"""Times the shortlist in configs.json on this GPU. See docs/library.md."""

import json
import timeit

from activations import TABLE
from activations import Config
from activations import silu
import jax


def fastest(fn, x, shortlist):
  def seconds(arguments):
    run = jax.jit(lambda x: fn(x, Config(**arguments["config"])))
    run(x).block_until_ready()  # This call compiles.
    return min(timeit.repeat(lambda: run(x).block_until_ready(), number=10))

  return min(shortlist, key=seconds)


if __name__ == "__main__":
  arch = "sm_" + jax.devices()[0].compute_capability.replace(".", "")
  [row] = [row for row in json.loads(TABLE.read_text()) if row["arch"] == arch]
  print(fastest(silu, jax.numpy.ones((4096, 256)), row["shortlist"]))
