name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          # The tests build the released worker from history.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          package-manager-cache: false
      - name: Use the oldest Rust that the project supports
        run: scripts/lib/use-oldest-rust
      - name: Let bubblewrap make namespaces
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Find Debian's packages, for the virtual machine
        if: matrix.os == 'ubuntu-24.04'
        run: |
          sudo apt-get install --yes debian-archive-keyring
          mirror=$(docker run --rm debian:13 sed -n '/^URIs:/{s/^URIs: //p;q}' /etc/apt/sources.list.d/debian.sources)
          echo "PI_SBX_DEBIAN_MIRROR=$mirror" >>"$GITHUB_ENV"
      - name: Install the linters and Pi's search programs
        if: runner.os == 'macOS'
        run: brew install actionlint cargo-deny fd ripgrep shellcheck
      - run: .ci/run --release
      - name: Pack the controllers of every host
        if: matrix.os == 'ubuntu-24.04'
        run: scripts/test --release tests/packaging/tarball.test.ts
        env:
          CARGO_INCREMENTAL: 0
          PI_SBX_TEST_EVERY_HOST: 1
