//! Searches a text file by meaning: `cargo run --release -p search -- FILE QUERY`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use indicatif::ProgressIterator;
use rushlight::prelude::*;
use search::{DEFAULT_MODEL, Embedder, passages};

const BATCH: usize = 16;

/// Prints the passages of a text file that are nearest in meaning to a query, with their scores and lines.
#[derive(Parser)]
struct Arguments {
    /// A text in UTF-8 or UTF-16
    file: PathBuf,
    /// What to look for. Without it, each line of standard input is a query
    query: Option<String>,
    /// How many passages to print
    #[arg(long, default_value_t = 3)]
    top: usize,
    /// A folder, or a name on Hugging Face, with tokenizer.json and onnx/model.onnx
    #[arg(long, default_value = DEFAULT_MODEL)]
    model: String,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    let problem = |what: &str| Error::other(format!("{}: {what}", arguments.file.display()));
    let bytes = std::fs::read(&arguments.file).map_err(|error| problem(&error.to_string()))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(problem("it is not text in UTF-8, or in UTF-16 with a byte-order mark: save it as UTF-8"));
    }
    let mut passages = passages(&text);
    if passages.is_empty() {
        return Err(problem("it has no words"));
    }

    let embedder = Embedder::load(&arguments.model, &Device::new()?)?;
    // A batch is padded to its longest passage.
    passages.sort_by_key(|passage| passage.text.len());
    let texts: Vec<&str> = passages.iter().map(|passage| passage.text.as_str()).collect();
    let vectors = Tensor::cat(texts.chunks(BATCH).progress().map(|batch| no_grad(|| embedder.embed(batch))), 0)?;

    let answer = |query: &str| {
        let scores = vectors.matmul(&no_grad(|| embedder.embed(&[query]))?.select(0, 0)?)?;
        let (scores, places) = scores.topk(arguments.top.min(passages.len()), 0)?;
        for (score, place) in scores.to_vec::<f32>()?.into_iter().zip(places.to_vec::<usize>()?) {
            writeln!(std::io::stdout(), "{score:.2}  line {}: {}", passages[place].line, passages[place].text)?;
        }
        Ok(())
    };
    match &arguments.query {
        Some(query) => answer(query),
        None => std::io::stdin().lines().try_for_each(|line| answer(&line?)),
    }
}
