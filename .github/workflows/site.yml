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
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/setup
      - name: Fetch 3DShapes, for its film strip
        run: .venv/bin/seqsym fetch 3dshapes
        continue-on-error: true
      - name: Fetch SmallNORB, for its film strip
        run: .venv/bin/seqsym fetch smallnorb
        continue-on-error: true
      - run: .venv/bin/seqsym leaderboard build --out site
        env:
          SEQSYM_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site
      - uses: actions/upload-artifact@v4
        with:
          name: table
          path: leaderboard/TABLE.md

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
    steps:
      - uses: actions/deploy-pages@v4

  # Two entries that are merged one after the other can leave the table behind.
  table:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: table
          path: leaderboard
      - run: |
          git diff --quiet && exit 0
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --all --message 'Bring the leaderboard table up to date'
          git push
