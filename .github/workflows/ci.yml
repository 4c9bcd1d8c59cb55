name: CI

on:
  push:
    branches: [main]
  pull_request: # A required check takes no path filter: once skipped, it stays pending for ever.

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # As root, which the tests' own Slurm needs.
      - run: sudo --preserve-env env "PATH=$PATH" .ci/run
