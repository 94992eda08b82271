# shellcheck shell=bash
# What `scripts/test --full` needs to stand in for other systems, processors and browsers. Sourced after setup.sh.

INTEL_MAC=x86_64-apple-darwin
ARM_LINUX=aarch64-unknown-linux-gnu

# lint_for TARGET runs Clippy as that system would. It runs in a subshell, since it may need a second toolchain.
lint_for() (
  need_targets "$1"
  cross_cargo clippy --locked --workspace --all-targets --target "$1" -- -D warnings
)

# Type-checks the crate for Intel Macs. It runs in a subshell, since it may need a second toolchain when no other step does.
check_for_intel_mac() (
  if has_targets "$(rustc --print sysroot)" $INTEL_MAC || { have rustup && rustup target add $INTEL_MAC; }; then
    cargo check --locked --target $INTEL_MAC
    return
  fi
  have micromamba || die "add the Rust target $INTEL_MAC, or install micromamba"
  [ -x "$DEV/toolchain/bin/rustc" ] || conda_install "$DEV/toolchain" "rust=$CONDA_RUST"
  use_second_toolchain
  prefix=$DEV/intel-mac-$CONDA_RUST
  has_targets "$prefix" $INTEL_MAC || build_intel_mac_sysroot "$prefix"
  cross_cargo check --locked --target $INTEL_MAC --config "target.$INTEL_MAC.rustflags=['--sysroot', '$prefix']"
)

# conda-forge's newest standard library for Intel Macs is older than our minimum Rust. `cargo check`
# reads only a library's metadata, so that is made from source. The source has a prefix of its own:
# a compiler that finds it writes its local path into panic messages, and so into the npm package.
build_intel_mac_sysroot() {
  local rustlib=$1/lib/rustlib
  echo "Preparing the standard library for $INTEL_MAC" >&2
  conda_install "$1" "rust-src=$CONDA_RUST"
  RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zforce-unstable-if-unmarked cross_cargo check --quiet --locked \
    --manifest-path "$rustlib/src/rust/library/std/Cargo.toml" --features panic-unwind \
    --target $INTEL_MAC --target-dir "$1/build"
  mkdir -p "$1/build/staged/lib"
  cp "$1/build/$INTEL_MAC"/debug/deps/*.rmeta "$1/build/staged/lib"
  mv "$1/build/staged" "$rustlib/$INTEL_MAC"
  rm -r "$1/build"
}

# test_on_neon ARGUMENT... is `cargo test` for 64-bit Arm, where every device is the CPU with NEON.
# It leaves out the command, which would need OpenSSL for Arm.
test_on_neon() (
  if [ "$(uname -m)" != aarch64 ]; then
    if ! have qemu-aarch64 || ! have aarch64-linux-gnu-gcc || [ ! -f /usr/aarch64-linux-gnu/lib/crt1.o ]; then
      apt_install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    fi
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    # QEMU's default processor signs every return address, which is slow to emulate.
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu"
  fi
  need_targets $ARM_LINUX
  BRAINFLOAT_TEST_CPU=neon cross_cargo test --locked --target $ARM_LINUX --no-default-features --features models "$@"
)

# Mesa's driver for AMD, which can compile shaders for a card that is not there.
need_amd_compiler() {
  on_linux || return 0
  [ -f "/usr/share/vulkan/icd.d/radeon_icd.$(uname -m).json" ] || apt_install mesa-vulkan-drivers
}

# Exports VK_LAYER_PATH. Set it yourself to use the layers of a Vulkan SDK.
need_validation_layers() {
  [ -z "${VK_LAYER_PATH:-}" ] || return 0
  local prefix=$DEV/vulkan-layers manifest=VkLayer_khronos_validation.json
  export VK_LAYER_PATH=$prefix/manifests
  [ ! -f "$VK_LAYER_PATH/$manifest" ] || return 0
  have micromamba || die "install micromamba, or set VK_LAYER_PATH to the layers of a Vulkan SDK 1.4"
  conda_install "$prefix" vulkan-validation-layers=1.4
  mkdir -p "$VK_LAYER_PATH"
  # The package's own manifest expects its library on the search path.
  sed "s|\"libVkLayer|\"$prefix/lib/libVkLayer|" "$prefix/share/vulkan/explicit_layer.d/$manifest" \
    >"$VK_LAYER_PATH/$manifest"
}

# Runs a command under Vulkan's validation layers, and fails if they report an error in any of its processes.
validated() (
  need_validation_layers
  log=$(mktemp)
  trap 'rm "$log"' EXIT
  export VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LAYER_REPORT_FLAGS=error,info
  export VK_LAYER_VALIDATE_SYNC=1 VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC=1
  # naga gives a layout to every array, even a local one. wgpu silences this rule too (gfx-rs/wgpu#7696).
  export VK_LAYER_MESSAGE_ID_FILTER=VUID-StandaloneSpirv-None-10684
  # Each Vulkan instance opens the log anew, which would empty a file, so it goes through a pipe.
  status=0
  { VK_LAYER_LOG_FILENAME=/dev/fd/3 "$@" 3>&1 >&4 | cat >"$log"; } 4>&1 || status=$?
  grep -q 'Validation Layer Active' "$log" || die "Vulkan's validation layers did not load"
  # Beside cooperative matrices, naga does not declare the capability for atomics, whose feature wgpu does turn on.
  errors=$(grep -c 'Validation Error' "$log" || true)
  undeclared=$(grep -c 'requires the VulkanMemoryModelDeviceScopeKHR capability' "$log" || true)
  if [ "$errors" != "$undeclared" ]; then
    grep -A 8 'Validation Error' "$log"
    die "Vulkan's validation layers reported errors"
  fi
  return $status
)

find_firefox() {
  local name app=Applications/Firefox.app/Contents/MacOS/firefox
  for name in firefox firefox-esr "/$app" "$HOME/$app"; do
    command -v "$name" && return
  done
  return 1
}

# Exports FIREFOX, a stock build: Playwright's is patched, and so says less about what users run.
need_firefox() {
  [ -z "${FIREFOX:-}" ] || return 0
  if ! find_firefox >/dev/null; then
    if on_debian; then
      apt_install firefox-esr
    elif ! on_linux && have brew; then
      brew install --cask firefox >&2
    fi
  fi
  FIREFOX=$(find_firefox) || die "install Firefox, and put it on PATH or in FIREFOX"
  export FIREFOX
}

find_webkit() {
  local path
  for path in /usr/lib/*/webkit2gtk-4.1/MiniBrowser /usr/libexec/webkit2gtk-4.1/MiniBrowser; do
    command -v "$path" && return
  done
  return 1
}

# Exports WEBKIT, the small browser that comes with WebKitGTK.
need_webkit() {
  if ! have xvfb-run || ! have xauth; then apt_install xvfb xauth; fi
  [ -z "${WEBKIT:-}" ] || return 0
  find_webkit >/dev/null || apt_install webkit2gtk-driver
  WEBKIT=$(find_webkit) || die "install WebKitGTK, and put its MiniBrowser in WEBKIT"
  export WEBKIT
}
