name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Linux, os: ubuntu-latest, command: .ci/run }
          - { name: browser, os: ubuntu-latest, command: CHROMIUM=google-chrome scripts/test-web }
          - { name: shaders, os: ubuntu-latest, command: scripts/test-shaders }
          - { name: macOS, os: macos-latest, command: scripts/test }
          # DirectX 12 runs on WARP there.
          - { name: Windows, os: windows-latest, command: scripts/test }
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: ${{ matrix.command }}
