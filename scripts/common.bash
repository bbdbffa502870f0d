# What the scripts share: the packages that a build needs, and the build itself.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# shellcheck disable=SC2034 # read by the scripts that source this
build_packages=(
    build-essential jq libcsv-dev libcunit1-dev libinih-dev libjansson-dev liblzma-dev
    libmicrohttpd-dev libprotobuf-c-dev libsystemd-dev libuv1-dev meson ninja-build pkg-config
    protobuf-c-compiler python3-dev scdoc
)

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# need_packages PACKAGE...: installs those that are missing, through sudo unless we are root.
need_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu; assuming that you have the likes of: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null) == ?i* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "as root, first run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    # One broken source fails the update, though the lists that we need may be there.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2 ||
        die "could not install ${missing[*]}"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output" >&2
        die "failed: $*"
    }
}

# configure_in FOLDER [MESON_OPTION...]: configures the folder, new or not.
configure_in() {
    local folder=$1
    shift
    echo "Building in $folder" >&2
    if [[ ! -f $folder/build.ninja ]]; then
        quietly meson setup "$@" "$folder" "$root"
    elif (($#)); then
        quietly meson setup --reconfigure "$@" "$folder" "$root"
    fi
}

# build_in FOLDER [MESON_OPTION...]: the same, and compiles everything.
build_in() {
    configure_in "$@"
    quietly ninja -C "$1"
}

# python_tools NAME PACKAGE...: puts a virtual environment with these packages first on PATH. It is
# kept in the user's cache folder.
python_tools() {
    local venv=${XDG_CACHE_HOME:-$HOME/.cache}/gpucache/$1 wanted
    shift
    wanted="$(python3 --version) $*"
    mkdir -p "${venv%/*}"
    {
        flock 9
        if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
            quietly python3 -m venv --clear "$venv"
            quietly "$venv/bin/pip" install --no-compile "$@"
            echo "$wanted" >"$venv/installed"
        fi
    } 9>"$venv.lock"
    PATH=$venv/bin:$PATH
}

# need_simulator BUILD_FOLDER: fails unless the configured folder can build it.
need_simulator() {
    [[ -d $1/tests/cudasim ]] ||
        die "$1 was set up without the simulator, which needs CUnit and the CUDA toolkit;" \
            "install them, put nvcc on PATH, and use a new build folder"
}

# need_torch BUILD_FOLDER: unless it is set, sets TORCH_PYTHON to a Python with the PyTorch that the
# tests and examples run on the simulator.
need_torch() {
    [[ -z ${TORCH_PYTHON-} ]] || return 0
    ninja -C "$1" -t query tests/cudasim/lib/libcudart.so.13 &>/dev/null ||
        die "PyPI's PyTorch needs a build with CUDA 13; or set TORCH_PYTHON to a Python whose" \
            "PyTorch has your toolkit's major version"
    need_packages python3-venv
    echo "Using PyTorch from the cache folder; the first time, that installs about 5 GB" >&2
    TORCH_PYTHON=$(python_tools torch-tools torch==2.11.0 transformers==5.27.1 accelerate==1.16.0 \
        pytest && command -v python)
}

# show_help_if_asked ARGUMENT: prints the comment that heads the calling script.
show_help_if_asked() {
    if [[ $1 == -h || $1 == --help ]]; then
        sed -n '2,/^[^#]/s/^# \?//p' "$0"
        exit 0
    fi
}

# build_tenants BUILD: what the benchmark and the demo of sleep run.
build_tenants() {
    local targets
    mapfile -t targets < <(ninja -C "$1" -t targets all |
        sed -nE 's#^((client/shim|tests/cudasim/lib)/[^:]*): c_LINKER$#\1#p')
    quietly ninja -C "$1" "${targets[@]}" tests/swap/tenant-{driver,simulated,static}
}
