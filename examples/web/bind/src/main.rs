//! Does what `wasm-bindgen --target web` does. Its version must be that of the module, which the lock file ensures.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, folder] = &arguments[..] else { return Err("usage: rushlight-web-bind MODULE FOLDER".into()) };
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    Ok(bindgen.input_path(module).web(true)?.omit_default_module_path(false).generate(folder)?)
}
