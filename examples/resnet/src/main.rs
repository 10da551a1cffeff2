//! Classifies photos with a pretrained ResNet: `cargo run --release -p resnet -- IMAGE`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use image::RgbImage;
use resnet::model::{DEFAULT_MODEL, ResNet};
use resnet::{finetune, photo};
use rushlight::prelude::*;
use rushlight_hub::Files;

const SHOWN: usize = 5;

/// Prints the five likeliest classes of each photo, or fine-tunes the model on photos of your own.
#[derive(Parser)]
struct Arguments {
    /// JPEG or PNG files
    #[arg(value_name = "IMAGE", required_unless_present = "finetune")]
    images: Vec<PathBuf>,
    /// A folder, or a name on Hugging Face: one of timm's ResNets
    #[arg(long, default_value = DEFAULT_MODEL)]
    model: String,
    /// First train on this folder, which has a subfolder of photos for each class
    #[arg(long, value_name = "DIR")]
    finetune: Option<PathBuf>,
    /// Which layers learn from them
    #[arg(long, value_enum, default_value_t = finetune::Layers::Last, requires = "finetune")]
    train: finetune::Layers,
    /// Passes over those photos
    #[arg(long, default_value_t = 3, requires = "finetune", value_parser = clap::value_parser!(u32).range(1..))]
    epochs: u32,
    /// The folder for the trained model, which --model can then name
    #[arg(long, value_name = "DIR", default_value = "out/resnet", requires = "finetune")]
    out: PathBuf,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Tells whether every photo could be read.
fn run(arguments: &Arguments) -> Result<bool> {
    // A slip in a path should show before a download, or a long training.
    for path in arguments.images.iter().chain(&arguments.finetune) {
        path.metadata().map_err(|error| Error::other(format!("{}: {error}", path.display())))?;
    }
    let device = Device::new()?;
    eprintln!("adapter: {}", device.info());
    let mut model = ResNet::load(&Files::find(&arguments.model)?, &device)?;

    if let Some(folder) = &arguments.finetune {
        let out = &arguments.out;
        std::fs::create_dir_all(out)
            .map_err(|error| Error::other(format!("can't make the folder {}: {error}", out.display())))?;
        finetune::run(&mut model, folder, arguments.train, arguments.epochs.into())?;
        model.save(out)?;
        println!("wrote {0}; use it with --model {0}", out.display());
    }
    let mut are_all_read = true;
    for path in &arguments.images {
        let Ok(photo) = read(path).inspect_err(|error| eprintln!("error: {error}")) else {
            are_all_read = false;
            continue;
        };
        if arguments.images.len() > 1 {
            println!("{}", path.display());
        }
        classify(&model, &photo)?;
    }
    Ok(are_all_read)
}

fn read(path: &Path) -> Result<RgbImage> {
    photo::read(path)?.ok_or_else(|| Error::other(format!("{}: it is not a JPEG or a PNG", path.display())))
}

fn classify(model: &ResNet, photo: &RgbImage) -> Result<()> {
    let pixels = photo::prepare(photo, &model.config.pretrained_cfg, model.device())?;
    let (shares, classes) = compile(|| {
        let shares = no_grad(|| model.forward(&pixels.unsqueeze(0)?)?.softmax(1))?;
        shares.topk(SHOWN.min(shares.numel()), 1)
    })?;
    for (share, class) in shares.to_vec::<f32>()?.into_iter().zip(classes.to_vec()?) {
        println!("{:5.1}%  {}", 100.0 * share, model.class_name(class));
    }
    Ok(())
}
