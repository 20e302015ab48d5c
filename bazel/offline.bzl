"""Lets a workspace of Python alone build with no network.

Bazel 6 and 7 download their Java, C++ and coverage tools just to resolve
toolchains, though py_library and py_test are built in and use none of them. Do
not call this from a workspace that needs the real ones.
"""

def _forward(*rules):
    return "".join([
        "def {0}(**kwargs):\n    native.{0}(**kwargs)\n".format(rule)
        for rule in rules
    ])

_REPOSITORIES = {
    "bazel_skylib": {
        "BUILD": "",
        "bzl_library.bzl": "def bzl_library(**kwargs):\n    pass\n",
    },
    "remote_coverage_tools": {
        "BUILD": "\n".join([
            'filegroup(name = "%s", visibility = ["//visibility:public"])' % name
            for name in ("coverage_report_generator", "lcov_merger")
        ]),
    },
    "rules_cc": {
        "cc/BUILD": "",
        "cc/defs.bzl": _forward("cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite"),
    },
    "rules_java": {
        "java/BUILD": "",
        "java/defs.bzl": _forward("java_binary", "java_import", "java_library", "java_runtime", "java_toolchain"),
    },
    "rules_python": {
        "python/BUILD": "",
        "python/defs.bzl": _forward("py_binary", "py_library", "py_test"),
    },
}

def _files_impl(ctx):
    for path, text in ctx.attr.files.items():
        ctx.file(path, text, executable = False)

_files = repository_rule(_files_impl, attrs = {"files": attr.string_dict()})

# buildifier: disable=unnamed-macro
def no_downloads():
    """Defines the repositories that Bazel would download, unless you have."""
    for name, files in _REPOSITORIES.items():
        if not native.existing_rule(name):
            _files(name = name, files = files)
