name: Shared memory
on: pull_request
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      # This file lists pytest and jax_smem_util[cuda], and pins JAX.
      - run: pip install -r requirements.txt
      - run: >
          jax-smem check --baseline smem_baseline.json --markdown
          -- tests >> "$GITHUB_STEP_SUMMARY"
