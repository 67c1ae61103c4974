# Sourced by start.sh and make-model.sh: the cache folder, and installs that happen once.
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${TURNSCOPE_ENGINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/turnscope-engines}
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)

cpu_torch=('pytorch=2.13.0=cpu*' 'torchvision=0.28.0=cpu*')

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 2
}

# once FOLDER STAMP COMMAND...: makes FOLDER with COMMAND, unless it was made with this STAMP.
# The stamp is written last, so an interrupted step is done again.
once() {
  local folder=$1 stamp=$2
  shift 2
  # Engines that start together share the cache; one prepares it while the others wait.
  {
    if command -v flock >/dev/null; then flock 9; fi
    if [[ -e $folder/.complete && $(<"$folder/.complete") == "$stamp" ]]; then return; fi
    echo "$(basename "$0"): preparing $folder" >&2
    rm -rf "$folder"
    "$@" >&2
    echo "$stamp" >"$folder/.complete"
  } 9>"$cache/$(basename "$folder").lock"
}

create_prefix() {
  command -v micromamba >/dev/null ||
    fail "engines are installed from conda-forge with micromamba, which is not on PATH. Install it first."
  MAMBA_ROOT_PREFIX=$cache/mamba micromamba create --yes --quiet --override-channels -c conda-forge -p "$prefix" "$@"
}

# The wheels' own dependencies are ignored, as those would bring in CUDA.
create_prefix_with_wheels() {
  local pins=$1
  shift
  create_prefix python=3.11 pip "$@"
  "$prefix/bin/python" -m pip install --quiet --root-user-action ignore uv==0.14.0
  "$prefix/bin/uv" pip install --quiet --no-cache --no-deps --python "$prefix/bin/python" -r "$pins"
}

# install_conda NAME CONDA_PACKAGE...: sets $prefix to an environment with these packages of conda-forge.
install_conda() {
  prefix=$cache/envs/$1
  once "$prefix" '' create_prefix "${@:2}"
}

# install_wheels NAME CONDA_PACKAGE...: the same, with Python and exactly the wheels in requirements/NAME.txt.
install_wheels() {
  local pins=$here/requirements/$1.txt
  prefix=$cache/envs/$1
  shift
  once "$prefix" "$* $(cksum <"$pins")" create_prefix_with_wheels "$pins" "$@"
}
