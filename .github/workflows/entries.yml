name: Leaderboard entries

on:
  pull_request: # A required check takes no path filter: once skipped, it stays pending for ever.

permissions:
  contents: read

jobs:
  entries:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      # The code that runs is the base branch's. Of the pull request, only data is read.
      # But a pull request runs its own copy of this file, so ../ruleset.json requires a review.
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          path: proposed
          sparse-checkout: leaderboard
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: scripts/setup
      - run: .venv/bin/seqsym leaderboard check --leaderboard proposed/leaderboard --base leaderboard
