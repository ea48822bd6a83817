name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: python:3.15-bookworm
      # The GIMP tests mount directories into a chroot.
      options: --privileged
    env:
      # torch's CPU build: three environments with the CUDA build would fill the runner's disk.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Install the Python in .python-version
        run: |
          pip install uv
          UV_PYTHON_BIN_DIR=/usr/local/bin uv python install "$(cat .python-version)"
      - name: Trust the checkout, which the runner's user owns
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          git config --global --add safe.directory "$GITHUB_WORKSPACE/.git"
      - run: .ci/run
