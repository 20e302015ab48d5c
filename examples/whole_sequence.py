"""Attention that loads all its keys at once, so long sequences overflow."""

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as pltriton
import jax.numpy as jnp


def attend(q, k, v):
  def attend_kernel(q_ref, k_ref, v_ref, out_ref):
    scores = jnp.dot(
        q_ref[...], k_ref[...].T, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(scores).astype(v.dtype)
    out_ref[...] = jnp.dot(
        weights, v_ref[...], preferred_element_type=jnp.float32)

  return pl.pallas_call(
      attend_kernel, jax.ShapeDtypeStruct(q.shape, jnp.float32),
      compiler_params=pltriton.CompilerParams())(q, k, v)
