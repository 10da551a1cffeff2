//! The files beside a model that hold its weights.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use rushlight::Result;

use super::{Source, fault};

pub(crate) struct Externals<'a> {
    model: Option<PathBuf>,
    given: &'a HashMap<String, &'a [u8]>,
    /// A model may have a file for each tensor, so only the last stays open.
    last: Option<(String, Source<'a>)>,
}

impl<'a> Externals<'a> {
    pub fn new(model: Option<&Path>, given: &'a HashMap<String, &'a [u8]>) -> Externals<'a> {
        Externals { model: model.map(Path::to_owned), given, last: None }
    }

    pub fn source(&mut self, location: &str) -> Result<&mut Source<'a>> {
        let last = match self.last.take() {
            Some(last) if last.0 == location => last,
            _ => (location.to_owned(), self.open(location)?),
        };
        Ok(&mut self.last.insert(last).1)
    }

    fn open(&self, location: &str) -> Result<Source<'a>> {
        if let Some(bytes) = self.given.get(location) {
            return Ok(Source::of_bytes(bytes));
        }
        let Some(model) = &self.model else {
            return Err(fault(
                None,
                format_args!("it has weights in the file {location:?}: pass those with external_data"),
            ));
        };
        let outside = || fault(Some(model), format_args!("its external file {location:?} lies outside its folder"));
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let beside = std::path::absolute(model)?.with_file_name(location);
        let target = beside.canonicalize().map_err(|error| {
            let reason = format!("its weights are in {location:?} beside it, which can't be read: {error}");
            rushlight::Error::file(Some(model), error.kind(), reason)
        })?;
        // In a download cache, the model and its weights are both links into one other folder.
        let folders =
            [std::path::absolute(model)?.with_file_name(".").canonicalize()?, model.canonicalize()?.with_file_name("")];
        if !folders.iter().any(|folder| target.starts_with(folder)) {
            return Err(outside());
        }
        Source::open(&beside)
    }
}
