# Builds what a tag ships, with no cache, and attaches it to a draft release.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  version:
    name: The tag is the version of the crates and of the npm package
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" python/Cargo.toml
          grep -F "\"version\": \"${GITHUB_REF_NAME#v}\"" web/package/package.json

  test:
    needs: version
    uses: ./.github/workflows/test.yml

  macos:
    needs: version
    runs-on: macos-15
    timeout-minutes: 45
    env:
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target x86_64-apple-darwin
      - run: cargo build --release --locked --target aarch64-apple-darwin --target x86_64-apple-darwin
      - name: Join the two, and sign ad hoc
        run: |
          lipo -create -output brainfloat target/{aarch64,x86_64}-apple-darwin/release/brainfloat
          lipo brainfloat -verify_arch arm64 x86_64
          codesign --force --sign - brainfloat
      - run: scripts/check-install brainfloat
      - run: tar -czf "brainfloat-${GITHUB_REF_NAME#v}-macos-universal.tar.gz" brainfloat LICENSE-*
      - uses: actions/upload-artifact@v7
        with:
          name: macos
          path: "*.tar.gz"
          if-no-files-found: error

  linux:
    needs: version
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm # for an older glibc than the runner's
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked && cp target/release/brainfloat .
      - run: scripts/check-install brainfloat
      - run: tar -czf "brainfloat-${GITHUB_REF_NAME#v}-linux-x86_64.tar.gz" brainfloat LICENSE-*
      - uses: actions/upload-artifact@v7
        with:
          name: linux
          path: "*.tar.gz"
          if-no-files-found: error

  npm:
    needs: version
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 22
          package-manager-cache: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/build-web
      - run: npm pack ./web/package
      - uses: actions/upload-artifact@v7
        with:
          name: npm
          path: "*.tgz"
          if-no-files-found: error

  wheels:
    needs: version
    strategy:
      matrix:
        include:
          - os: macos-15
          - os: macos-15-intel
          - os: windows-2025
          - os: ubuntu-24.04
            container: rust:1.95-bookworm # for an older glibc than the runner's
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    env:
      MACOSX_DEPLOYMENT_TARGET: "11.0"
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - if: ${{ !matrix.container }}
        uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/build-wheel
      - run: scripts/check-wheel target/wheels/*.whl
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.os }}
          path: target/wheels/*.whl
          if-no-files-found: error

  # The only job that may write, and it runs none of the repository's code.
  draft:
    needs: [test, macos, linux, npm, wheels]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum brainfloat-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes brainfloat-* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
