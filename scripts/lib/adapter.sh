# shellcheck shell=bash
# Sourced by the other scripts: makes sure that there is a C linker and an adapter to run on.

# The workspace, but for the packages whose dependencies take long to build or change the features of the library's.
# shellcheck disable=SC2034
without_models=(--workspace --exclude gpt2 --exclude resnet --exclude search --exclude rushlight-hub --exclude rushlight-llm --exclude rushlight-api --exclude 'rushlight-web*')

# With RUST_BACKTRACE set, a debug build of wgpu would capture one for each lock that it takes. Panics still show theirs.
export RUST_LIB_BACKTRACE=0

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# install_packages APT DNF PACMAN: installs the packages that this system's manager calls by those names.
install_packages() (
    local apt dnf pacman
    # Scripts may run side by side, and a package manager fails while another is at work.
    if command -v flock >/dev/null; then exec 8<"${BASH_SOURCE[0]}" && flock 8; fi
    read -ra apt <<<"$1"
    read -ra dnf <<<"$2"
    read -ra pacman <<<"$3"
    if [ "$(id -u)" -ne 0 ] && ! command -v sudo >/dev/null; then
        return 1
    elif command -v apt-get >/dev/null; then
        as_root apt-get update -qq || true
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${apt[@]}"
    elif command -v dnf >/dev/null; then
        as_root dnf install -y "${dnf[@]}"
    elif command -v pacman >/dev/null; then
        as_root pacman -S --needed --noconfirm "${pacman[@]}"
    else
        return 1
    fi
)

# ensure_adapter CARGO_FLAGS...: asks the library itself, built as the caller will build it, what it can find.
ensure_adapter() {
    if [ "$(uname)" = Linux ] && ! command -v cc >/dev/null; then
        echo "Rust needs a C linker, and there is none. Installing one." >&2
        install_packages "gcc libc6-dev" gcc gcc || { echo "Install gcc or clang, and run this again." >&2; return 1; }
    fi
    # Mesa complains on every start without this.
    export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-${TMPDIR:-/tmp}}"

    cargo build "$@" --example adapters
    local probe=(cargo run --quiet "$@" --example adapters)
    if "${probe[@]}" >/dev/null 2>&1; then
        return
    fi
    if [ "$(uname)" = Linux ]; then
        echo "No GPU adapter was found. Installing Mesa's software Vulkan driver." >&2
        install_packages "mesa-vulkan-drivers libvulkan1" "mesa-vulkan-drivers vulkan-loader" "vulkan-swrast vulkan-icd-loader" ||
            echo "It could not be installed from here." >&2
    fi
    # If there is still none, this says what to install.
    "${probe[@]}"
}

# The crate `mpi` needs libclang to build.
ensure_mpi() {
    if ! command -v mpicc >/dev/null || ! PATH="$PATH:/sbin" ldconfig -p | grep 'libclang[-.][0-9s]' >/dev/null; then
        install_packages "libopenmpi-dev openmpi-bin libclang-dev" "openmpi-devel clang-devel" "openmpi clang"
        # Fedora keeps it out of the way.
        PATH="$PATH:/usr/lib64/openmpi/bin"
    fi
}

# python_tools FOLDER PACKAGES...: makes FOLDER a Python environment with those packages, unless it is one.
python_tools() {
    [ ! -e "$1/installed" ] || return 0
    python3 -m venv "$1" || { install_packages python3-venv python3 python && python3 -m venv --clear "$1"; }
    "$1/bin/pip" install --quiet "${@:2}"
    touch "$1/installed"
}

# built CARGO_FLAGS...: builds one program, and prints its path.
built() {
    cargo build --message-format json-render-diagnostics "$@" | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | tail -n 1
}
