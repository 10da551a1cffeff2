//! Chooses a back end, by the caller's word, the environment's, or what works.

use std::sync::Arc;

use super::{AdapterInfo, Backend, Request};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Api {
    Wgpu,
    #[cfg(feature = "cuda")]
    Cuda,
}

pub(crate) struct Opened {
    pub info: AdapterInfo,
    pub backend: Arc<dyn Backend>,
    /// What was passed over on the way, and why.
    pub fallbacks: Vec<String>,
}

pub(crate) async fn open(mut request: Request) -> Result<Opened> {
    if let Some(adopted) = request.adopted.take() {
        let (info, backend) = super::wgpu::adapter::adopt(adopted, request.cache.as_deref())?;
        return Ok(Opened { info, backend: Arc::new(backend), fallbacks: Vec::new() });
    }
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if request.platform.is_none() {
        request.platform = variable("RUSHLIGHT_PLATFORM").map(|name| name.parse()).transpose()?;
    }
    if request.api.is_none() {
        request.name = variable("WGPU_ADAPTER_NAME");
        if let Some(choice) = variable("RUSHLIGHT_DEVICE") {
            let (api, index) = parse_choice(&choice)?;
            (request.api, request.index) = (Some(api), index);
        } else if request.name.is_some() || variable("WGPU_BACKEND").is_some() || request.platform.is_some() {
            request.api = Some(Api::Wgpu);
        }
    }
    #[cfg_attr(not(feature = "cuda"), expect(unused_mut))]
    let mut fallbacks: Vec<String> = Vec::new();
    #[cfg(feature = "cuda")]
    if request.api != Some(Api::Wgpu) {
        match super::cuda::open(&request) {
            Err(error) if request.api.is_none() => fallbacks.push(error.to_string()),
            outcome => return outcome,
        }
    }
    match super::wgpu::adapter::open(&request).await {
        Ok((info, backend)) => Ok(Opened { info, backend: Arc::new(backend), fallbacks }),
        Err(Error::NoAdapter { reason }) => {
            Err(Error::NoAdapter { reason: [vec![reason], fallbacks].concat().join("\n") })
        }
        Err(other) => Err(other),
    }
}

/// The back end, and the index if there is one, in a value of `RUSHLIGHT_DEVICE`.
fn parse_choice(choice: &str) -> Result<(Api, Option<usize>)> {
    let (kind, index) = choice.trim().split_once(':').map_or((choice.trim(), None), |(kind, n)| (kind, Some(n)));
    match (kind, index.map(str::parse).transpose()) {
        ("wgpu", Ok(index)) => Ok((Api::Wgpu, index)),
        #[cfg(feature = "cuda")]
        ("cuda", Ok(index)) => Ok((Api::Cuda, index)),
        _ => Err(Error::NoAdapter {
            reason: format!(
                "RUSHLIGHT_DEVICE={choice} names no device of this build: use wgpu, or wgpu:N for adapter N, or {}",
                if cfg!(feature = "cuda") { "cuda:N for card N" } else { "build with the feature cuda for cuda:N" }
            ),
        }),
    }
}
