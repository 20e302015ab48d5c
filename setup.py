"""Builds jax_smem_util."""

import pathlib
import re

import setuptools

INIT = pathlib.Path("jax_smem_util/__init__.py")
PLUGIN = "jax_smem_util.pytest_plugin"
# Where each vendor's plugin is built. Elsewhere its extra adds nothing.
ON_LINUX = "sys_platform == 'linux'"
ON_LINUX_X86 = f"{ON_LINUX} and platform_machine == 'x86_64'"


def only(marker: str, requirements: list[str]) -> list[str]:
  return [f"{requirement}; {marker}" for requirement in requirements]


setuptools.setup(
    name="jax_smem_util",
    version=re.findall('__version__ = "(.*)"', INIT.read_text())[0],
    description="Checks JAX's GPU kernels against any GPU's shared memory.",
    long_description=pathlib.Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=setuptools.find_packages(include=["jax_smem_util*"]),
    package_data={"jax_smem_util": ["py.typed"]},
    install_requires=["absl-py", "jax>=0.8.0", "jaxlib>=0.8.0", "numpy"],
    # JAX's own extras pin each plugin to jaxlib's version, which ours cannot.
    extras_require={
        "cuda": only(ON_LINUX, [
            "jax[cuda13-local]",
            "jax-cuda13-plugin",
            "jax-cuda13-pjrt",
            "nvidia-cuda-nvcc>=13",  # It brings ptxas and libdevice.
            # jax[cuda13] has it too, and XLA then makes other machine code.
            "nvidia-nvjitlink>=13",
        ]),
        "rocm": only(ON_LINUX_X86, [
            "jax[rocm7-local]>=0.10.2",
            "jax-rocm7-pjrt>=0.10.2",
        ]),
        # These two are only for our own tests. Users bring their own.
        "cute": ["nvidia-cutlass-dsl==4.9.1"],
        "triton": ["jax-triton>=0.4.1; python_version >= '3.12'"],
        "test": [
            "hypothesis",
            "pytest>=8",
            "pytest-rerunfailures",
            "pytest-timeout",
            "pytest-xdist",
            # With the NumPy that Python 3.11 gets, 0.7 takes a second to
            # import, and the tests start hundreds of processes.
            "ml_dtypes<0.7; python_version < '3.12'",
        ],
    },
    entry_points={
        "console_scripts": ["jax-smem = jax_smem_util.__main__:console_script"],
        # Named as its module, so that `pytest -p` does not load it twice.
        "pytest11": [f"{PLUGIN} = {PLUGIN}"],
    },
)
