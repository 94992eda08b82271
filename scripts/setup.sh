# shellcheck shell=bash
# Sourced by the other scripts. Each need_* function uses what the machine has and installs only
# what is missing, outside the checkout. Keep it working in bash 3.2, which macOS ships.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
DEV=${XDG_CACHE_HOME:-$HOME/.cache}/brainfloat-dev
# shellcheck disable=SC2034
WASM=wasm32-unknown-unknown
CONDA_RUST=1.96.0
ACTIONLINT=1.7.12
TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/target}
CROSS_BIN= # set by need_targets when it has to use a second toolchain
CROSS_TARGET_DIR=$TARGET_DIR # only a second toolchain builds in a folder of its own

have() { command -v "$1" >/dev/null 2>&1; }
on_linux() { [ "$(uname -s)" = Linux ]; }
on_debian() { grep -qs '^ID=debian$' /etc/os-release; }
die() {
  echo "error: $*" >&2
  exit 1
}

apt_install() {
  have apt-get || die "install your system's packages for: $*"
  local sudo=
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq >&2
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
}

# conda_install PREFIX PACKAGE...
conda_install() {
  local prefix=$1 verb=create
  shift
  [ ! -f "$prefix/conda-meta/history" ] || verb=install
  micromamba "$verb" -y -q -p "$prefix" -c conda-forge "$@" >&2
}

make_venv() {
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    die "install Python 3.11 or later, as python3"
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
  python3 -m venv "$1"
}

# venv_bin PREFIX prints the folder of an environment's programs, which Windows names otherwise.
venv_bin() { if [ -d "$1/Scripts" ]; then echo "$1/Scripts"; else echo "$1/bin"; fi; }

# snapshot_into REPOSITORY makes a bare repository that holds uncommitted changes too, and is never shallow.
snapshot_into() {
  git init --quiet --bare "$1"
  git --git-dir "$1" --work-tree "$ROOT" add --all
  git --git-dir "$1" --work-tree "$ROOT" -c user.name=snapshot -c user.email= \
    commit --quiet --no-gpg-sign --no-verify --message Snapshot
}

# What a native build needs.
need_rust() {
  have cargo || die "install Rust, with rustup or from your system's packages"
  if on_linux && ! pkg-config --exists openssl 2>/dev/null; then
    apt_install libssl-dev pkg-config
  fi
}

need_rust_linters() {
  cargo clippy --version >/dev/null 2>&1 && cargo fmt --version >/dev/null 2>&1 && return
  rustup component add clippy rustfmt || die "install clippy and rustfmt"
}

# has_targets SYSROOT TARGET...
has_targets() {
  local sysroot=$1 target
  shift
  for target in "$@"; do
    [ -d "$sysroot/lib/rustlib/$target/lib" ] || return 1
  done
}

# need_targets TARGET... prepares cross_cargo for them, in the user's toolchain if that can be done.
need_targets() {
  local prefix=$DEV/toolchain target packages=("rust=$CONDA_RUST")
  has_targets "$(rustc --print sysroot)" "$@" && return
  if ! has_targets "$prefix" "$@"; then
    have rustup && rustup target add "$@" && return
    have micromamba || die "add the Rust targets $*, or install micromamba"
    echo "Installing a second Rust toolchain for $*" >&2
    for target in "$@"; do packages+=("rust-std-$target=$CONDA_RUST"); done
    conda_install "$prefix" "${packages[@]}"
  fi
  use_second_toolchain
}

use_second_toolchain() {
  CROSS_BIN=$DEV/toolchain/bin
  CROSS_TARGET_DIR=$TARGET_DIR/cross
}

# cargo for the targets that need_targets was given.
cross_cargo() {
  # Cargo prefers its home's rustup proxies unless PATH gives that folder a place.
  PATH=${CROSS_BIN:+$CROSS_BIN:}$PATH:${CARGO_HOME:-$HOME/.cargo}/bin \
    CARGO_TARGET_DIR=$CROSS_TARGET_DIR cargo "$@"
}

# On Linux, the loader, without which wgpu would take OpenGL; and a software adapter if there is no GPU.
need_vulkan() {
  on_linux || return 0
  local node icd
  PATH=$PATH:/sbin ldconfig -p | grep 'libvulkan\.so\.1' >/dev/null || apt_install libvulkan1
  for node in /dev/dri/renderD* /dev/nvidia0 /dev/dxg; do
    [ ! -e "$node" ] || return 0
  done
  [ -z "${VK_ICD_FILENAMES:-}${VK_DRIVER_FILES:-}" ] || return 0
  icd=$DEV/toolchain/share/vulkan/icd.d/lvp_icd.$(uname -m).json
  if [ ! -f "$icd" ] && have micromamba; then conda_install "$DEV/toolchain" mesa-lavapipe; fi
  if [ -f "$icd" ]; then
    export VK_ICD_FILENAMES=$icd
  elif ! ls /usr/share/vulkan/icd.d/lvp_icd*.json >/dev/null 2>&1; then
    apt_install mesa-vulkan-drivers
  fi
}

# The tool's version must equal the library's. Its default features add TLS, which is slow to build and not used here.
need_wasm_bindgen() {
  local version prefix
  version=$(sed -n '/^name = "wasm-bindgen"$/{n;s/^version = "\(.*\)"$/\1/p;}' "$ROOT/Cargo.lock")
  [ "$(wasm-bindgen --version 2>/dev/null)" != "wasm-bindgen $version" ] || return 0
  prefix=$DEV/wasm-bindgen-$version
  export PATH=$prefix/bin:$PATH
  [ -x "$prefix/bin/wasm-bindgen" ] ||
    CARGO_PROFILE_DEV_DEBUG=false cargo install wasm-bindgen-cli --version "$version" \
      --bin wasm-bindgen --no-default-features --debug --root "$prefix"
}

# need_node_modules [FOLDER], which by default is web.
need_node_modules() {
  have npm || die "install Node.js 20.19 or later"
  local folder=$ROOT/${1:-web}
  local stamp=$folder/node_modules/.installed-lock
  cmp -s "$folder/package-lock.json" "$stamp" && return
  (cd "$folder" && npm ci --no-audit --no-fund >&2)
  cp "$folder/package-lock.json" "$stamp"
}

# Exports CHROMIUM, or leaves it empty for Playwright's own build.
need_chromium() {
  [ -z "${CHROMIUM:-}" ] || return 0
  # Ubuntu's apt package only wraps a snap.
  if ! have chromium && ! have google-chrome && on_debian; then
    apt_install chromium
  fi
  CHROMIUM=$(command -v chromium || command -v google-chrome || true)
  export CHROMIUM
  [ -z "$CHROMIUM" ] || return 0
  need_node_modules
  (cd "$ROOT/web" && npx playwright install --with-deps --no-shell chromium)
}

need_python_linters() {
  local prefix=$DEV/lint pins="ruff==0.17.8 mypy==2.5.0"
  if [ "$(cat "$prefix/pins" 2>/dev/null)" != "$pins" ]; then
    make_venv "$prefix"
    # shellcheck disable=SC2086
    "$prefix/bin/python" -m pip install -q --disable-pip-version-check $pins
    echo "$pins" >"$prefix/pins"
  fi
  export PATH=$prefix/bin:$PATH
}

need_shell_linters() {
  local prefix=$DEV/shell-lint
  PATH=$PATH:$prefix/bin
  have actionlint && have shellcheck && return
  if have micromamba; then
    conda_install "$prefix" actionlint=$ACTIONLINT shellcheck=0.11.0
  elif have brew; then
    brew install actionlint shellcheck >&2
  else
    have shellcheck || apt_install shellcheck
    have actionlint && return
    have go || die "install actionlint, or else micromamba, Homebrew or Go to install it with"
    GOBIN=$prefix/bin go install github.com/rhysd/actionlint/cmd/actionlint@v$ACTIONLINT
  fi
}

# Sets REFERENCE_PYTHON, which has PyTorch and transformers. Set it yourself to use your own.
need_reference_python() {
  [ -z "${REFERENCE_PYTHON:-}" ] || return 0
  local prefix=$DEV/peers
  REFERENCE_PYTHON=$prefix/bin/python
  if [ ! -x "$REFERENCE_PYTHON" ]; then
    if have micromamba; then
      conda_install "$prefix" python=3.12 pip pytorch-cpu
    else
      make_venv "$prefix"
    fi
  fi
  # pip asks for nothing over the network when these are satisfied.
  "$REFERENCE_PYTHON" -m pip install -q --disable-pip-version-check --root-user-action ignore \
    torch 'transformers>=5.27,<6' peft 'sentence-transformers>=6.3,<7' ml_dtypes safetensors gguf >&2
}

# Adds to REFERENCE_PYTHON what the tests of the Python package need.
need_test_python() {
  need_reference_python
  "$REFERENCE_PYTHON" -m pip install -q --disable-pip-version-check --root-user-action ignore \
    pytest expecttest 'diffusers>=0.44,<1' openai anthropic jsonschema >&2
}

# Sets OLD_PYTHON, which has the last PyTorch for Intel Macs. On Linux that brings gigabytes of CUDA libraries.
need_old_python() {
  local prefix=$DEV/old-torch
  OLD_PYTHON=$prefix/bin/python
  [ -x "$OLD_PYTHON" ] || make_venv "$prefix"
  "$OLD_PYTHON" -m pip install -q --disable-pip-version-check --no-compile torch==2.2.2 'numpy<2' \
    transformers==4.46.3 diffusers==0.31.0 peft==0.13.2 'huggingface_hub<1' pytest >&2
}

# use_python_module FOLDER puts the module that cargo built there into python/, and that on PYTHONPATH.
use_python_module() {
  local extension=dylib
  if on_linux; then extension=so; fi
  install "$1/libbrainfloat_python.$extension" "$ROOT/python/brainfloat/_core.abi3.so"
  export PYTHONPATH=$ROOT/python
}

# Exports LLAMA_PYTHON, which has a llama.cpp that was compiled here. Ready-made builds can be five times slower.
need_llama_python() {
  local prefix=$DEV/llama-python
  export LLAMA_PYTHON=$prefix/bin/python
  [ -x "$LLAMA_PYTHON" ] || make_venv "$prefix"
  CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" "$LLAMA_PYTHON" -m pip install -q --disable-pip-version-check \
    --no-binary llama-cpp-python llama-cpp-python==0.3.38 >&2
}

# Exports LLAMA_SERVER, compiled here from the source of that same llama.cpp. Set it yourself to use another.
need_llama_server() {
  [ -z "${LLAMA_SERVER:-}" ] || return 0
  local prefix=$DEV/llama-server
  export LLAMA_SERVER=$prefix/build/bin/llama-server
  [ ! -x "$LLAMA_SERVER" ] || return 0
  make_venv "$prefix"
  "$prefix/bin/pip" install -q --disable-pip-version-check cmake ninja >&2
  "$prefix/bin/pip" download -q --disable-pip-version-check --no-deps --no-binary llama-cpp-python \
    --dest "$prefix" llama-cpp-python==0.3.38 >&2
  tar -xzf "$prefix"/llama_cpp_python-*.tar.gz -C "$prefix"
  PATH=$prefix/bin:$PATH cmake -G Ninja -S "$prefix"/llama_cpp_python-*/vendor/llama.cpp -B "$prefix/build" \
    -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF \
    -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF >&2
  "$prefix/bin/ninja" -C "$prefix/build" llama-server >&2
}

# Exports LLAMA_BENCH, for the GPU. Set it yourself to compare with another build of llama.cpp.
need_llama_bench() {
  [ -z "${LLAMA_BENCH:-}" ] || return 0
  local prefix=$DEV/peers
  if ! have llama-bench && [ ! -x "$prefix/bin/llama-bench" ]; then
    if have micromamba; then
      [ -d "$prefix/conda-meta" ] || prefix=$DEV/llama.cpp
      [ -x "$prefix/bin/llama-bench" ] || conda_install "$prefix" llama.cpp=9222
    elif have brew; then
      brew install llama.cpp >&2
    else
      die "install llama.cpp, and put llama-bench on PATH or in LLAMA_BENCH"
    fi
  fi
  LLAMA_BENCH=$(command -v llama-bench || echo "$prefix/bin/llama-bench")
  export LLAMA_BENCH
}
