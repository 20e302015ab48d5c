workspace(name = "jax_smem_util")

load("//bazel:offline.bzl", "no_downloads")
load("//bazel:workspace.bzl", "installed_python")

installed_python()

no_downloads()
