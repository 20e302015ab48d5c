name: Shared memory
on: pull_request
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {path: new}
      - uses: actions/checkout@v4
        with: {path: main, ref: "${{ github.base_ref }}"}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      # This file lists pytest and jax_smem_util[cuda], and pins JAX.
      - run: pip install -r new/requirements.txt
      - run: new/ci/gate main new tests >> "$GITHUB_STEP_SUMMARY"
