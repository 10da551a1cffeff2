//! Trains a pretrained model on a folder of photos, with one subfolder for each class.

use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};
use rushlight::data::Dataset;
use rushlight::prelude::*;

use crate::model::ResNet;
use crate::photo;

const BATCH: usize = 8;
/// Every fifth photo of a class is kept out of training, to measure the accuracy.
const HELD_OUT: usize = 5;
const HEAD_LR: f64 = 1e-2;
const BODY_LR: f64 = 5e-5;
/// How deep a class's own folders may go. Links can make circles.
const MAX_DEPTH: usize = 8;

/// The layers that are trained.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Layers {
    /// Only the new last layer
    Head,
    /// That and the last of the four stages, which suits up to a few thousand photos
    Last,
    /// All of them
    All,
}

/// Photos at the model's size, with their classes.
struct Photos {
    side: usize,
    photos: Vec<(Vec<u8>, usize)>,
}

impl Dataset for Photos {
    type Item = (Vec<u8>, usize);

    fn len(&self) -> usize {
        self.photos.len()
    }

    fn get_item(&self, index: usize) -> Result<Self::Item> {
        Ok(self.photos[index].clone())
    }
}

/// Gives the model the folder's classes, and trains it. Batch norms keep their statistics, since a few small
/// batches would give poor ones.
pub fn run(model: &mut ResNet, folder: &Path, layers: Layers, epochs: u64) -> Result<()> {
    let (classes, [training, held_out]) = gather(model, folder)?;
    println!("{} classes; {} photos to train on, and {} held out", classes.len(), training.len(), held_out.len());
    model.set_classes(classes)?;

    let (head, body) = model.named_parameters().into_iter().partition::<Vec<_>, _>(|(name, _)| name.starts_with("fc."));
    for (name, parameter) in &body {
        parameter.requires_grad_(match layers {
            Layers::Head => false,
            Layers::Last => name.starts_with("layer4."),
            Layers::All => true,
        })?;
    }
    let group = |named: Vec<(String, Tensor)>, lr| ParamGroup::new(named.into_iter().map(|(_, tensor)| tensor), lr);
    let mut optimizer = AdamW::builder().build_groups([group(head, HEAD_LR)?, group(body, BODY_LR)?])?;
    let (device, side) = (model.device(), training.side as isize);
    let mut training = DataLoader::new(training, BATCH, device)?.shuffle(0);
    let mut held_out = DataLoader::new(held_out, BATCH, device)?;
    let mut scheduler = Scheduler::new(Schedule::cosine(epochs * training.len() as u64, 0.0), &mut optimizer)?;

    for epoch in 1..=epochs {
        let (bar, mut total) = (bar(format!("epoch {epoch}/{epochs}"), training.len())?, 0.0);
        for batch in &mut training {
            let (pixels, labels) = batch?;
            let loss = compile(|| {
                let pixels = pixels.view([-1, 3, side, side])?;
                let mirrored = Tensor::rand([labels.numel(), 1, 1, 1], device)?.lt(0.5)?;
                let loss = model.forward(&mirrored.choose(pixels.flip([3]), &pixels)?)?.cross_entropy(&labels)?;
                optimizer.zero_grad();
                loss.backward()?;
                optimizer.step()?;
                Ok(loss)
            })?;
            scheduler.step(&mut optimizer);
            total += loss.item::<f32>()? * labels.numel() as f32;
            bar.inc(1);
        }
        let mut right = 0;
        for batch in &mut held_out {
            let (pixels, labels) = batch?;
            let count = || model.forward(&pixels.view([-1, 3, side, side])?)?.argmax(1)?.eq(&labels)?.sum(..);
            right += compile(|| no_grad(count))?.item::<usize>()?;
        }
        bar.finish_and_clear();
        let score = if held_out.is_empty() {
            String::new()
        } else {
            format!("  {right} of {} held out are right", held_out.dataset().len())
        };
        println!("epoch {epoch}/{epochs}  loss {:.3}{score}", total / training.dataset().len() as f32);
    }
    Ok(())
}

/// The classes, the photos to train on, and those held out. What can't be used is named and left out.
fn gather(model: &ResNet, folder: &Path) -> Result<(Vec<String>, [Photos; 2])> {
    let input = &model.config.pretrained_cfg;
    let (mut classes, mut sets) =
        (Vec::new(), [(); 2].map(|()| Photos { side: input.input_size[1], photos: Vec::new() }));
    for class in entries(folder)? {
        if !class.is_dir() {
            eprintln!("left out {}: it is not in a class's folder", class.display());
            continue;
        }
        let name = class.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (files, mut count) = (files(&class, MAX_DEPTH)?, 0);
        let bar = bar(name.clone(), files.len())?;
        for path in bar.wrap_iter(files.iter()) {
            match photo::read(path) {
                Ok(Some(photo)) => {
                    count += 1;
                    let pixels =
                        photo::prepare(&photo, input, model.device())?.round()?.to_dtype(DType::U8)?.to_vec()?;
                    sets[usize::from(count % HELD_OUT == 0)].photos.push((pixels, classes.len()));
                }
                Ok(None) => bar.suspend(|| eprintln!("left out {}: it is not a JPEG or a PNG", path.display())),
                Err(error) => bar.suspend(|| eprintln!("left out {error}")),
            }
        }
        bar.finish_and_clear();
        if count == 0 { eprintln!("left out {}: it holds no photos", class.display()) } else { classes.push(name) }
    }
    if classes.len() < 2 {
        let (folder, count) = (folder.display(), classes.len());
        return Err(Error::other(format!(
            "{folder} needs a subfolder of photos for each of at least two classes, and has {count}"
        )));
    }
    Ok((classes, sets))
}

/// In order, and without what systems hide there.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.map_err(|error| Error::other(format!("{}: {error}", folder.display())))?;
    let is_hidden =
        |name: &str| name.starts_with('.') || ["__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"].contains(&name);
    paths.retain(|path| path.file_name().is_some_and(|name| !is_hidden(&name.to_string_lossy())));
    paths.sort();
    Ok(paths)
}

fn files(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in entries(folder)? {
        if path.is_file() {
            found.push(path);
        } else if path.is_dir() && depth > 0 {
            found.extend(files(&path, depth - 1)?);
        }
    }
    Ok(found)
}

fn bar(title: String, len: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len}").map_err(Error::other)?;
    Ok(ProgressBar::new(len as u64).with_style(style).with_prefix(title))
}
