# shellcheck shell=bash
# Sourced by scripts/web and scripts/test-web: builds the page in examples/web.

work="$(realpath -m "${CARGO_TARGET_DIR:-target}")/web"

has_wasm() {
    [ -d "$(rustc --print sysroot)/lib/rustlib/wasm32-unknown-unknown" ]
}

# Where rustup can't add the target, conda-forge has a toolchain with it.
ensure_wasm() {
    has_wasm && return
    if [ ! -e "$work/rust/bin/rustc" ]; then
        rustup target add wasm32-unknown-unknown 2>/dev/null && return
        command -v micromamba >/dev/null || { echo "Install Rust's target wasm32-unknown-unknown." >&2 && return 1; }
        micromamba create --quiet --yes --prefix "$work/rust" --channel conda-forge rust=1.96 rust-std-wasm32-unknown-unknown
    fi
    PATH="$work/rust/bin:$PATH"
}

# build_site CARGO_FLAGS...: leaves the page in $work/site.
build_site() {
    local bind
    bind=$(built --package rushlight-web-bind --target-dir "$work/bind")
    (
        ensure_wasm
        cargo build --release --package rushlight-web --target wasm32-unknown-unknown --target-dir "$work/build" "$@"
    )
    rm -rf "$work/site"
    cp -R examples/web/site "$work/site"
    cp examples/fashion_mnist/data/LICENSE "$work/site/LICENSE.txt"
    "$bind" "$work/build/wasm32-unknown-unknown/release/rushlight_web.wasm" "$work/site"
}
