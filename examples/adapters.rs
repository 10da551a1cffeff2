//! Lists the adapters on this machine and the one in use, or says what to install: `cargo run --example adapters`.

use rushlight::{Device, Result};

fn main() -> Result<()> {
    for (index, adapter) in Device::adapters().iter().enumerate() {
        println!("{index}: {adapter}");
    }
    let device = Device::new()?;
    println!("in use: {}", device.info());
    for fallback in device.fallbacks() {
        println!("  {fallback}");
    }
    Ok(())
}
