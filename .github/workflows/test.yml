name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  RUSTUP_TOOLCHAIN: "1.95" # the oldest that we support
  CARGO_INCREMENTAL: "0"

jobs:
  linux:
    name: Every check, on software adapters
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 22
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/brainfloat-dev/wasm-bindgen-*
            ~/.cache/huggingface/hub
            ~/.cargo/registry
            target
          key: linux-${{ env.RUSTUP_TOOLCHAIN }}-${{ hashFiles('Cargo.lock', 'Cargo.toml') }}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/test

  macos:
    name: The native tests, through Metal
    runs-on: macos-15 # Apple silicon, with a paravirtual GPU
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cargo/registry
            target
          key: macos-${{ env.RUSTUP_TOOLCHAIN }}-${{ hashFiles('Cargo.lock', 'Cargo.toml') }}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/test --gpu

  windows:
    name: The native tests, through DirectX 12
    runs-on: windows-2025 # without a GPU, so the adapter is WARP
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    env:
      WGPU_BACKEND: dx12
      # We ship no dxcompiler.dll, so this is the compiler that users get, whatever the runner has on its PATH.
      WGPU_DX12_COMPILER: fxc
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/cache@v5
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cargo/registry
            target
          key: windows-${{ env.RUSTUP_TOOLCHAIN }}-${{ hashFiles('Cargo.lock', 'Cargo.toml') }}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/test --gpu
