name: CI

on:
  push:
    branches: [main]
  pull_request:
    paths-ignore: ["leaderboard/results/**", "leaderboard/TABLE.md"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # As root, which the tests' own Slurm needs.
      - run: sudo --preserve-env env "PATH=$PATH" .ci/run
