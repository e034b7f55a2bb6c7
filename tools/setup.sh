# What tools/dev needs, and how to get it on Debian 12 or Ubuntu 24.04. System packages come from
# apt; everything else goes under build/.
# shellcheck shell=bash

venv=$PWD/build/venv/bin
clang_version=22
# docs/pytorch.md names these.
least_torch=2.6.0 least_transformers=5.4.0
newest_torch=2.14.1 newest_transformers=5.27.1
# docs/jax.md names this.
jax_version=0.11.2
has_pytest='import numpy, pytest; assert pytest.version_tuple[0] >= 8'

has() { command -v "$1" >/dev/null; }

has_header() { has c++ && echo "#include <$1>" | c++ -x c++ -std=c++20 -E - >/dev/null 2>&1; }

apt_get() {
  if ! has apt-get; then
    echo "tools/dev: no apt-get here; install these yourself: ${*:2}" >&2
    exit 1
  fi
  local root=()
  if ((EUID != 0)); then root=(sudo); fi
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends "$@"
}

apt_install() {
  if (($# == 0)); then return; fi
  echo "tools/dev: installing $*"
  if has apt-get; then apt_get update; fi
  apt_get install "$@"
}

need_build_tools() {
  local missing=()
  has c++ || missing+=(g++)
  has cmake || missing+=(cmake)
  has make || missing+=(make ninja-build)
  has_header fmt/format.h || missing+=(libfmt-dev)
  has_header nlohmann/json.hpp || missing+=(nlohmann-json3-dev)
  has_header rapidjson/reader.h || missing+=(rapidjson-dev)
  has_header xxhash.h || missing+=(libxxhash-dev)
  has_header CLI/CLI.hpp || missing+=(libcli11-dev)
  apt_install "${missing[@]}"
}

need_venv() {
  if [[ -x $venv/pip ]]; then return; fi
  python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv ca-certificates
  python3 -m venv --system-site-packages "$venv/.."
}

pip_install() {
  need_venv
  echo "tools/dev: pip install $*"
  "$venv/pip" install --quiet --disable-pip-version-check "$@"
}

# Fails where there is no conda of any kind.
conda_create() {
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) &&
    "$conda" create --yes --quiet --prefix "$PWD/$1" --override-channels --channel conda-forge "${@:2}"
}

doctor_says() { [[ $(build/attnjit doctor --json || true) == *"\"$1\":true"* ]]; }

# NVIDIA's wheel goes where the CLI and the Python package look for it, beside themselves.
need_nvrtc() {
  if doctor_says can_compile; then return; fi
  local wheel=nvidia-cuda-nvrtc==13.0.88
  # A CUDA 12 driver cannot load what NVRTC 13 makes, and NVRTC 13 has no sm_70.
  if [[ $(build/attnjit doctor || true) =~ driver\ +CUDA\ 12|sm_7[02], ]]; then
    wheel=nvidia-cuda-nvrtc-cu12==12.9.86
  fi
  pip_install --upgrade --target build/wheels "$wheel"
  ln -sfn wheels/nvidia build/nvidia
  ln -sfn ../wheels/nvidia build/python/nvidia
  mkdir -p build/tests
  ln -sfn ../wheels/nvidia build/tests/nvidia
  if ! doctor_says can_compile; then
    build/attnjit doctor || true
    exit 1
  fi
}

# Sets test_python. The user's own comes first, since it is the one that may have torch.
need_test_tools() {
  has pkg-config || apt_install pkg-config
  has_header catch2/catch.hpp || has_header catch2/catch_all.hpp || apt_install catch2
  test_python=$(command -v python3 || true)
  if "$test_python" -c "$has_pytest" 2>/dev/null; then return; fi
  test_python=$venv/python
  "$test_python" -c "$has_pytest" 2>/dev/null || pip_install 'pytest>=8' numpy
}

# What some tests compare with. Where it cannot be had, they report themselves skipped.
want_test_packages() {
  local package
  for package in jsonschema==4.26.0 "transformers==$newest_transformers"; do
    PYTHONPATH=build/test-packages "$test_python" -c "import ${package%==*}" 2>/dev/null ||
      (pip_install --retries 0 --no-compile --no-warn-conflicts --target build/test-packages "$package") ||
      echo "tools/dev: going on without $package"
  done
}

# usage: need_torch_in FOLDER TORCH TRANSFORMERS PYTHON
# conda-forge has a torch for the CPU alone. PyPI's brings gigabytes of CUDA, so it comes second.
need_torch_in() {
  local stamp=$1/torch-$2-transformers-$3
  if [[ -f $stamp ]]; then return; fi
  echo "tools/dev: installing torch $2 and transformers $3 in $1"
  rm -rf "$1"
  if ! conda_create "$1" "python=$4" "pytorch=$2=cpu*" pip; then
    rm -rf "$1"
    need_venv
    python3 -m venv "$1"
  fi
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check \
    "torch==$2" "transformers==$3" pytest numpy
  touch "$stamp"
}

# Sets torch_python, which runs the torch layer on the emulator and shows mypy torch's types.
need_torch() {
  torch_python=$test_python
  if "$torch_python" -c 'import torch' 2>/dev/null; then return; fi
  need_torch_in build/torch-newest "$newest_torch" "$newest_transformers" 3.13
  torch_python=$PWD/build/torch-newest/bin/python
}

# The engines' Python code, to test the backends against. Their own lists of requirements would bring
# gigabytes of CUDA. Where one cannot be had, its tests report themselves skipped.
want_engines() {
  local list folder
  for list in tests/engines/*/requirements.txt; do
    folder=build/engines/$(basename "${list%/*}")
    if cmp -s "$list" "$folder/requirements.txt"; then continue; fi
    echo "tools/dev: installing $list in $folder"
    rm -rf "$folder"
    "$torch_python" -m pip install --quiet --disable-pip-version-check --retries 0 --no-deps --no-compile \
      --target "$folder" -r "$list" && cp "$list" "$folder" || echo "tools/dev: going on without $list"
  done
}

# JAX for the CPU, which runs attnjit.jax on the emulator. Where it cannot be had, its tests report
# themselves skipped.
want_jax() {
  local folder
  folder=build/jax/$("$torch_python" -c 'import sys; print(sys.implementation.cache_tag)')
  if [[ -d $folder/jax-$jax_version.dist-info ]] || "$torch_python" -c 'import jax' 2>/dev/null; then return; fi
  echo "tools/dev: installing JAX $jax_version in $folder"
  rm -rf "$folder"
  "$torch_python" -m pip install --quiet --disable-pip-version-check --retries 0 --target "$folder" \
    "jax==$jax_version" || echo "tools/dev: going on without JAX"
}

# Sets least_torch_python.
need_least_torch() {
  need_torch_in build/torch-least "$least_torch" "$least_transformers" 3.10
  least_torch_python=$PWD/build/torch-least/bin/python
}

# The compilers for Volta and for AMD. Where one cannot be had, its tests report themselves skipped.
want_other_compilers() {
  [[ -d build/nvrtc-12 ]] ||
    (pip_install --retries 0 --target build/nvrtc-12 nvidia-cuda-nvrtc-cu12==12.9.86) ||
    echo "tools/dev: going on without NVRTC 12"
  if [[ ! -d build/rocm && ! -d ${ROCM_PATH:-/opt/rocm} ]]; then
    echo "tools/dev: installing HIPRTC from conda-forge"
    conda_create build/rocm hip-runtime-amd=6.3.3 ||
      echo "tools/dev: going on without HIPRTC; micromamba or conda would install it"
  fi
  has "llvm-objdump-$clang_version" || [[ ! -d build/rocm ]] || (apt_install "llvm-$clang_version") || true
}

# Exports a compiler for glibc 2.28, the oldest that torch's wheels run on. The system's own makes a
# wheel only for systems as new as this one.
want_portable_compiler() {
  local tools=$PWD/build/portable
  if [[ -d $tools ]] || conda_create build/portable gxx_linux-64=14 sysroot_linux-64=2.28 \
    fmt=12 nlohmann_json=3 cli11=2 rapidjson xxhash=0.8; then
    export CXX=$tools/bin/x86_64-conda-linux-gnu-g++ CMAKE_PREFIX_PATH=$tools
  else
    echo "tools/dev: going on with the system's compiler; micromamba or conda would install one for older systems"
  fi
}

find_fuzz_compiler() {
  local name
  for name in "clang++-$clang_version" clang++-18; do
    if has "$name" && compgen -G "$("$name" -print-resource-dir)/lib/*/libclang_rt.fuzzer*" >/dev/null; then
      fuzz_compiler=$name
      return
    fi
  done
  return 1
}

# Sets fuzz_compiler, to nothing where none can be had. Ubuntu 24.04 has the second version.
want_fuzz_compiler() {
  local version
  fuzz_compiler=
  for version in "$clang_version" 18; do
    if find_fuzz_compiler; then return; fi
    (apt_install "clang-$version" "libclang-rt-$version-dev") || true
  done
  find_fuzz_compiler || echo "tools/dev: going on without libFuzzer"
}

# Sets clang_format and clang_tidy. Ubuntu 24.04 has no packages of this version.
need_linters() {
  clang_format=clang-format-$clang_version
  clang_tidy=clang-tidy-$clang_version
  if ! has "$clang_format" || ! has "$clang_tidy"; then
    if [[ -x $venv/clang-tidy ]] || ! apt_install "$clang_format" "$clang_tidy"; then
      clang_format=$venv/clang-format
      clang_tidy=$venv/clang-tidy
      [[ -x $clang_tidy ]] || pip_install "clang-format==$clang_version.*" "clang-tidy==$clang_version.*"
    fi
  fi
  [[ -x $venv/ruff && -x $venv/mypy ]] || pip_install --ignore-installed ruff==0.17.8 mypy==2.5.0
}
