name: Leaderboard site

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency: site

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: scripts/setup
      - name: Fetch SmallNORB, for its film strip
        run: .venv/bin/seqsym fetch smallnorb
        continue-on-error: true
      - run: .venv/bin/seqsym leaderboard build --out site
        env:
          SEQSYM_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
      # Pages takes an artifact named github-pages that holds one tar file.
      - run: tar --create --dereference --hard-dereference --file artifact.tar --directory site .
      - uses: actions/upload-artifact@v6
        with:
          name: github-pages
          path: artifact.tar
          retention-days: 1

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
    steps:
      - uses: actions/deploy-pages@v5
