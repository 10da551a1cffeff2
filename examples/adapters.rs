//! Lists the adapters on this machine, best first, or says what to install: `cargo run --example adapters`.

use rushlight::{Device, Result};

fn main() -> Result<()> {
    let adapters = Device::adapters();
    for (index, adapter) in adapters.iter().enumerate() {
        println!("{index}: {adapter}");
    }
    if adapters.is_empty() { Device::new().map(drop) } else { Ok(()) }
}
