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

pub(crate) async fn open(mut request: Request) -> Result<(AdapterInfo, Arc<dyn Backend>)> {
    if let Some(adopted) = request.adopted.take() {
        let (info, backend) = super::wgpu::adapter::adopt(adopted)?;
        return Ok((info, Arc::new(backend)));
    }
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if request.api.is_none() {
        request.name = variable("WGPU_ADAPTER_NAME");
        if let Some(choice) = variable("RUSHLIGHT_DEVICE") {
            let (api, index) = parse_choice(&choice)?;
            (request.api, request.index) = (Some(api), index);
        } else if request.name.is_some() || variable("WGPU_BACKEND").is_some() {
            request.api = Some(Api::Wgpu);
        }
    }
    #[cfg(feature = "cuda")]
    if request.api != Some(Api::Wgpu) {
        match super::cuda::open(&request) {
            Ok((info, backend)) => return Ok((info, Arc::new(backend))),
            Err(error) if request.api.is_some() => return Err(error),
            Err(_) => {}
        }
    }
    let (info, backend) = super::wgpu::adapter::open(&request).await?;
    Ok((info, Arc::new(backend)))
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
