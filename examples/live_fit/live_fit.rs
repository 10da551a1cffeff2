//! A window in which a network learns a picture: `cargo run --release --example live_fit`.
//!
//! eframe opens the wgpu device, and Rushlight adopts it. A worker trains, and each frame pumps a budget of its work.

mod app;
mod canvas;
mod fit;
mod picture;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};

use clap::Parser;
use eframe::egui::ViewportBuilder;
use eframe::egui_wgpu::WgpuSetup;
use rushlight::wgpu30::{self, wgpu};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Shows a small network learning a picture. Space pauses, and an image file dropped on the window is the new target.
#[derive(Parser)]
struct Arguments {
    /// A PNG or JPEG file to start with [default: a built-in picture]
    image: Option<PathBuf>,
    /// The side of the picture, in pixels [default: 256, or 64 on a software adapter]
    #[arg(long, value_parser = clap::value_parser!(u32).range(8..=512))]
    size: Option<u32>,
    /// The GPU time that training gets in each frame, in milliseconds
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..=1000))]
    budget: u64,
    /// Close the window after this many frames
    #[arg(long, value_name = "N")]
    frames: Option<u64>,
    /// Save the last of those frames
    #[arg(long, value_name = "FILE", requires = "frames")]
    screenshot: Option<PathBuf>,
    /// Resize the window this many times while it trains, before it may close
    #[arg(long, value_name = "N", default_value_t = 0)]
    resizes: u64,
}

fn run(arguments: Arguments) -> Result<String> {
    let first = arguments.image.as_deref().map_or_else(|| Ok(picture::built_in()), picture::open)?;
    let mut options = eframe::NativeOptions {
        viewport: ViewportBuilder::default().with_inner_size([760.0, 440.0]).with_drag_and_drop(true),
        ..Default::default()
    };
    // Rushlight works without these, and is faster with them.
    if let WgpuSetup::CreateNew(setup) = &mut options.wgpu_options.wgpu_setup {
        setup.device_descriptor = Arc::new(|adapter| wgpu::DeviceDescriptor {
            required_features: wgpu30::wanted_features(adapter),
            required_limits: wgpu30::wanted_limits(adapter, wgpu::Limits::default()),
            ..Default::default()
        });
    }
    let (report, outcome) = mpsc::channel();
    let create = |context: &eframe::CreationContext<'_>| {
        let gpu = context.wgpu_render_state.as_ref().ok_or("eframe has no wgpu device")?;
        Ok(Box::new(app::App::new(gpu, arguments, &first, report)?) as Box<dyn eframe::App>)
    };
    eframe::run_native("live_fit", options, Box::new(create)).map_err(|error| error.to_string())?;
    outcome.try_iter().collect()
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(summary) => {
            println!("{summary}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
