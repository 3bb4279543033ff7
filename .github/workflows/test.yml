name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    env:
      # A runner guarantees 14 GB of disk. The environment takes 7 GB, and pip would also keep its downloads.
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
      - run: make test
      - run: make wheel
