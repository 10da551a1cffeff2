//! Where an example keeps its checkpoint, and stopping between steps on Ctrl-C.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rushlight::distributed::{ProcessGroup, ReduceOp};
use rushlight::prelude::*;

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Saves {
    path: PathBuf,
    resume: bool,
    /// Whether the file at the path is this run's.
    is_own: Cell<bool>,
    /// Asked after each step.
    should_stop: Box<dyn Fn() -> Result<bool>>,
    /// Whether this is the rank that saves.
    is_main: bool,
}

impl Saves {
    pub fn new(path: PathBuf, resume: bool) -> Saves {
        let should_stop = Box::new(|| Ok(IS_INTERRUPTED.load(Relaxed)));
        Saves { path, resume, is_own: Cell::new(resume), should_stop, is_main: true }
    }

    /// Makes all ranks stop at the same step when any is interrupted, and rank 0 alone save.
    #[allow(dead_code, reason = "not every example that includes this file runs on several ranks")]
    pub fn among(self, group: &ProcessGroup, device: &Device) -> Saves {
        if group.size() == 1 {
            return self;
        }
        let (is_main, group, device, own) = (group.is_main(), group.clone(), device.clone(), self.should_stop);
        let should_stop = Box::new(move || group.all_reduce(&Tensor::new(own()?, &device)?, ReduceOp::Max)?.item());
        Saves { should_stop, is_main, ..self }
    }

    /// Loads the checkpoint if the run is to be resumed, and tells whether it was.
    pub fn start(&self, parts: Checkpoint<'_>) -> Result<bool> {
        if self.resume {
            parts.load(&self.path)?;
        }
        Ok(self.resume)
    }

    /// Saves if that is `due` or Ctrl-C was pressed, and tells whether to go on.
    pub fn after_step(&self, parts: Checkpoint<'_>, due: bool) -> Result<bool> {
        let stop = (self.should_stop)()?;
        if !self.is_main {
            return Ok(!stop);
        }
        if due || stop {
            // Forgetting --resume once must not cost an earlier run.
            if !self.is_own.replace(true) && self.path.is_file() {
                let kept = self.path.with_added_extension("previous");
                std::fs::copy(&self.path, &kept)
                    .map_err(|error| Error::other(format!("{}: {error}", kept.display())))?;
            }
            parts.save(&self.path)?;
        }
        if stop {
            println!("\nstopped, and saved {}: add --resume to go on", self.path.display());
        }
        Ok(!stop)
    }
}

/// Runs a training that gives its last line (empty on a rank that prints nothing), or `None` if it was stopped.
/// A second Ctrl-C ends it at once.
pub fn main(train: impl FnOnce() -> Result<Option<String>>) -> ExitCode {
    let interrupt = || {
        if IS_INTERRUPTED.swap(true, Relaxed) {
            std::process::exit(INTERRUPTED.into());
        }
    };
    match ctrlc::set_handler(interrupt).map_err(Error::other).and_then(|()| train()) {
        Ok(Some(line)) => {
            print!("{line}{}", if line.is_empty() { "" } else { "\n" });
            ExitCode::SUCCESS
        }
        Ok(None) => ExitCode::from(INTERRUPTED),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
impl Saves {
    /// As if Ctrl-C were pressed during this step.
    pub fn stopping_at(self, step: u32) -> Saves {
        let steps = Cell::new(0);
        Saves { should_stop: Box::new(move || Ok(steps.replace(steps.get() + 1) + 1 == step)), ..self }
    }
}
