//! The command: inspects, runs, times and checks ONNX models.

mod bench;
mod check;
mod inputs;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use rushlight::prelude::*;
use rushlight_onnx::{Loader, Model, Outline};

use crate::inputs::Inputs;

/// Inspects, runs, times and checks ONNX models. RUSHLIGHT_DEVICE picks the adapter.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Prints a model's inputs, outputs and ops, and anything that is not supported. It needs no GPU.
    Inspect { model: PathBuf },
    /// Runs a model once, and prints its outputs.
    Run {
        model: PathBuf,
        #[command(flatten)]
        inputs: Inputs,
        /// Also saves the outputs, as a .npz or a .safetensors file.
        #[arg(long, value_name = "FILE", value_parser = output_file)]
        out: Option<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Times a model, with its inputs on the device and its outputs read back.
    Bench {
        model: PathBuf,
        #[command(flatten)]
        inputs: Inputs,
        #[command(flatten)]
        timing: bench::Timing,
        #[command(flatten)]
        options: Options,
    },
    /// Compares models with recorded outputs, and exits with 0 if none failed.
    Check {
        /// Folders with model.onnx and test_data_set_N, or folders of such folders.
        #[arg(required = true)]
        folders: Vec<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Args)]
struct Options {
    /// The precision of products, convolutions and attention. `half` is whichever is faster on the device.
    /// A model that takes or gives doubles needs this.
    #[arg(long, value_enum)]
    dtype: Option<Precision>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F32,
    F16,
    Bf16,
    Half,
}

impl Options {
    fn precision(&self, device: &Device) -> Option<DType> {
        self.dtype.map(|precision| match precision {
            Precision::F32 => DType::F32,
            Precision::F16 => DType::F16,
            Precision::Bf16 => DType::BF16,
            Precision::Half => device.fast_half(),
        })
    }

    fn loader(&self, device: &Device) -> Loader<'static> {
        self.precision(device).into_iter().fold(Model::loader(), Loader::precision)
    }
}

fn output_file(text: &str) -> Result<PathBuf, &'static str> {
    let is_known = [".npz", ".safetensors"].iter().any(|extension| text.ends_with(extension));
    if is_known { Ok(text.into()) } else { Err("outputs have names, so the file must end in .npz or .safetensors") }
}

/// An error without the line of this program that met it.
fn describe(error: &Error) -> String {
    match error {
        Error::InvalidArgument { site, .. } | Error::IndexOutOfRange { site, .. } => {
            let text = error.to_string();
            let reason = text.split("\n  called by").next().unwrap_or_default();
            site.module().map_or(reason.into(), |node| format!("{reason}, in the node {node:?}"))
        }
        _ => error.to_string(),
    }
}

fn execute(command: Command, out: &mut impl Write) -> Result<bool> {
    match command {
        Command::Inspect { model } => writeln!(out, "{}", Outline::read(model)?)?,
        Command::Run { model, inputs, out: file, options } => {
            let device = Device::new()?;
            let model = options.loader(&device).load(model, &device)?;
            let (outputs, mut dict) = (inputs.use_with(&model, |tensors| model.run(tensors))?, StateDict::new());
            device.synchronize()?;
            for (name, tensor) in outputs.iter() {
                writeln!(out, "{name}: {} {:?}\n{tensor}", tensor.dtype(), tensor.shape())?;
                dict.insert(name, tensor)?;
            }
            match file {
                Some(file) if file.extension().is_some_and(|extension| extension == "npz") => dict.save_npz(file)?,
                Some(file) => dict.save(file)?,
                None => {}
            }
        }
        Command::Bench { model, inputs, timing, options } => {
            let device = Device::new()?;
            let model = options.loader(&device).load(model, &device)?;
            inputs.use_with(&model, |tensors| timing.run(&model, &tensors, out))?;
        }
        Command::Check { folders, options } => return check::check(&folders, &options, out),
    }
    Ok(true)
}

fn main() -> ExitCode {
    let is_closed = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::BrokenPipe;
    match execute(Cli::parse().command, &mut std::io::stdout()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        // Whoever was reading, such as `head`, has had enough.
        Err(Error::Other(cause)) if cause.downcast_ref().is_some_and(is_closed) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {}", describe(&error));
            ExitCode::FAILURE
        }
    }
}
