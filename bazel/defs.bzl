"""One test source, run as several GPUs would run it."""

load("@jax_smem_util//python:defs.bzl", "py_test")

_LIBRARY = Label("//bazel:library")
_RUNNER = Label("//:jax_smem_util/__main__.py")

def smem_multiplatform_test(
        name,
        srcs,
        devices,
        main = None,
        args = [],
        deps = [],
        env = {},
        tags = [],
        check_only = False,
        allow_gaps = False,
        strict = False,
        device_count = None,
        writable = [],
        **kwargs):
    """Makes a py_test for each simulated device, and one for real hardware.

    `name_l4` runs as an L4 would, on any machine, whether or not its source
    imports jax_smem_util. `name_gpu` runs on the real GPU; leave it out with
    `--test_tag_filters=-requires-gpu`. `name` is a suite of them all.

    Args:
      name: The suite's name, and the start of each target's.
      srcs: The test's sources.
      devices: The GPUs to simulate, such as ["L4", "MI250"].
      main: The source to run. Defaults to the only one, or else to `name`.py.
      args: The test's own arguments.
      deps: Its dependencies. jax_smem_util is always one.
      env: Its environment variables.
      tags: Tags for every target.
      check_only: Whether the simulated targets check kernels and run none.
      allow_gaps: Whether they pass even if something could not be checked.
      strict: Whether they demand machine code, and fail on any gap.
      device_count: How many of each GPU they simulate.
      writable: Paths that they may write to, besides Bazel's own folders.
      **kwargs: Passed on to each py_test, `shard_count` for one.
    """
    if type(devices) != "list" or not all(devices):
        fail('devices must be a list of names, like ["L4"]; got %r.' % devices)
    if "JAX_SMEM_DEVICE" in env:
        fail("Name simulated devices in `devices`, not in `env`.")
    if device_count != None and (type(device_count) != "int" or device_count < 1):
        fail("device_count must be a count, such as 2; got %r." % device_count)
    main = main or (srcs[0] if len(srcs) == 1 else name + ".py")

    tests = {name + "_gpu": None}
    for device in devices:
        suffix = "".join([c if c.isalnum() else "_" for c in device.lower().elems()])
        if name + "_" + suffix in tests:
            fail("devices has %r twice, or two names too much alike." % device)
        tests[name + "_" + suffix] = device

    simulation_flags = ["--writable=" + path for path in writable]
    if check_only:
        simulation_flags.append("--check-only")
    if allow_gaps:
        simulation_flags.append("--allow-gaps")
    if strict:
        simulation_flags.append("--strict")
    if device_count:
        simulation_flags.append("--device-count=%d" % device_count)

    for test, device in tests.items():
        flags = simulation_flags if device else []
        py_test(
            name = test,
            srcs = srcs + [_RUNNER],
            main = _RUNNER,
            args = ["run"] + flags + ["$(rootpath %s)" % main] + args,
            deps = deps + [_LIBRARY],
            env = dict(env, JAX_SMEM_DEVICE = device or ""),
            tags = tags + ([] if device else ["requires-gpu"]),
            **kwargs
        )
    native.test_suite(
        name = name,
        tags = ["manual"],
        tests = tests.keys(),
        visibility = kwargs.get("visibility"),
    )
