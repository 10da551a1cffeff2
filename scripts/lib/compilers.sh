# shellcheck shell=bash
# Sourced by scripts/test-shaders and scripts/kernel-report: installs the GPU vendors' compilers, which need no card.

[ "$(uname -sm)" = "Linux x86_64" ] || { echo "These compilers run only on Linux on x86-64." >&2 && exit 2; }
work="$(realpath -m "${CARGO_TARGET_DIR:-target}")/shaders"
rigs="$PWD/tests/platforms"
# It holds Tint, and Microsoft's FXC and DXC for Windows.
dawn="$work/webgpu-0.6.2"
mkdir -p "$work"
export XDG_RUNTIME_DIR="${XDG_RUNTIME_DIR:-${TMPDIR:-/tmp}}"

# The library and its dependencies are built as for scripts/test-cuda.
# shellcheck disable=SC2034,SC2154
rig_flags=("${without_models[@]}" --features "rushlight/numpy,rushlight-platforms/nvidia")

# Debian 12's own Mesa is too old for an RX 7900's matrices, so that of its backports is unpacked, and not installed.
unpack_backported_mesa() (
    local apt="$work/apt" source
    mkdir -p "$apt/lists/partial" "$apt/packages" && cd "$apt/packages" || exit
    # shellcheck disable=SC2016
    source=$(apt-get indextargets --format '$(REPO_URI)' 'Release: bookworm' | head -n 1)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $source bookworm-backports main" >"$apt/sources.list"
    local own=(-qq -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$apt/lists"
        -o Dir::Cache="$apt" -o APT::Sandbox::User="$(id -un)" --target-release bookworm-backports)
    apt-get "${own[@]:0:11}" update
    apt-get "${own[@]}" download mesa-vulkan-drivers libdrm2 libdrm-amdgpu1
    for package in *.deb; do dpkg-deb --extract "$package" "$work/mesa"; done
    rm -r "$apt"
)

install_amd() {
    if [ ! -e /usr/include/vulkan/vk_icd.h ] || ! compgen -G '/usr/share/vulkan/icd.d/radeon_icd*' >/dev/null; then
        install_packages "mesa-vulkan-drivers libvulkan-dev" "mesa-vulkan-drivers vulkan-headers vulkan-loader" \
            "vulkan-radeon vulkan-headers vulkan-icd-loader"
    fi
    if grep -qs VERSION_CODENAME=bookworm /etc/os-release && [ ! -d "$work/mesa" ]; then
        install_packages libvulkan-dev "" ""
        unpack_backported_mesa
    fi
    if [ "$rigs/null_gpu.c" -nt "$work/null_gpu.so" ]; then
        cc -O1 -Wall -Werror -shared -fPIC "$rigs/null_gpu.c" -o "$work/null_gpu.so" -ldl
    fi
    echo '{"file_format_version": "1.0.0", "ICD": {"library_path": "./null_gpu.so", "api_version": "1.3.0"}}' >"$work/null_gpu.json"
}

# on_amd COMMAND...: runs it with an RX 7900 as its only adapter. Kernels are compiled, and every read gives zeros.
on_amd() {
    env -u RUSHLIGHT_PLATFORM -u WGPU_ADAPTER_NAME -u VK_DRIVER_FILES RUSHLIGHT_DEVICE=wgpu WGPU_BACKEND=vulkan \
        RUSHLIGHT_CACHE=off RUSHLIGHT_AUTOTUNE=off VK_ICD_FILENAMES="$work/null_gpu.json" NODEVICE_SELECT=1 \
        RADV_FORCE_FAMILY=navi31 MESA_SHADER_CACHE_DISABLE=true NULL_GPU_RADV=libvulkan_radeon.so \
        LD_LIBRARY_PATH="$work/mesa/usr/lib/x86_64-linux-gnu${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$@"
}

install_dawn() {
    command -v npm >/dev/null || install_packages npm npm npm
    [ -e "$dawn/node_modules/webgpu/package.json" ] ||
        npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$dawn" webgpu@0.6.2
}

install_directx() {
    install_dawn
    if ! command -v wine >/dev/null || ! command -v x86_64-w64-mingw32-gcc >/dev/null; then
        install_packages "wine wine64 gcc-mingw-w64-x86-64-win32" "wine-core mingw64-gcc" "wine mingw-w64-gcc"
    fi
    # Under its own name, Wine would load its own FXC instead.
    cp "$dawn/node_modules/webgpu/dist/win32-x64/d3dcompiler_47.dll" "$dawn/fxc.dll"
    cp "$dawn/node_modules/webgpu/dist/win32-x64/dxcompiler.dll" "$dawn/dxc.dll"
    if [ "$rigs/hlsl.c" -nt "$dawn/hlsl.exe" ]; then
        x86_64-w64-mingw32-gcc -O1 -Wall -Werror "$rigs/hlsl.c" -o "$dawn/hlsl.exe"
    fi
    export WINEPREFIX="$work/wine" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml="
    [ -d "$WINEPREFIX" ] || wineboot --init >/dev/null 2>&1
}

# ensure_targets TARGET...: where rustup can't add them, conda-forge has a toolchain with them.
ensure_targets() {
    if [ ! -e "$work/rust/bin/rustc" ]; then
        rustup target add "$@" 2>/dev/null && return
        command -v micromamba >/dev/null || { echo "Install Rust's targets $*." >&2 && return 1; }
        micromamba create --quiet --yes --prefix "$work/rust" --channel conda-forge rust=1.96 "${@/#/rust-std-}"
    fi
    PATH="$work/rust/bin:$PATH"
}
