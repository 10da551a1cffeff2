//! The driver's pipeline cache, kept on disk between runs. wgpu has one on Vulkan.
//!
//! A file is a checksum and then the driver's bytes, since drivers don't all survive damaged ones.

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;

use super::health::Health;
use crate::disk::{self, stable_hash};
use crate::platform::Instant;

/// The cache only grows, so a larger one is not read, and starts again.
const MAX_BYTES: u64 = 32 << 20;
/// Saving writes the whole file, so a program that keeps compiling saves seldom.
const BETWEEN_SAVES: Duration = Duration::from_secs(10);

pub(super) struct KeptPipelines {
    pub cache: wgpu::PipelineCache,
    file: PathBuf,
    saving: Mutex<Saving>,
}

struct Saving {
    last: Instant,
    has_news: bool,
}

impl KeptPipelines {
    /// `None` if the device has no cache.
    pub fn open(device: &wgpu::Device, health: &Health, folder: &Path) -> Option<KeptPipelines> {
        if !device.features().contains(wgpu::Features::PIPELINE_CACHE) {
            return None;
        }
        let file = folder.join("pipelines").join(wgpu::util::pipeline_cache_key(&device.adapter_info())?);
        let stored = disk::read(&file, MAX_BYTES).unwrap_or_default();
        let is_whole = |(checksum, data): &(&[u8; 16], &[u8])| **checksum == stable_hash(&[data]).to_le_bytes();
        let data = stored.split_first_chunk().filter(is_whole).map(|(_, data)| data);
        let descriptor = wgpu::PipelineCacheDescriptor { label: Some("rushlight"), data, fallback: true };
        // SAFETY: the checksum shows that the bytes are those that `get_data` gave. wgpu checks that they are for this
        // adapter and driver, and starts an empty cache if not.
        let cache = health.scoped(|| unsafe { device.create_pipeline_cache(&descriptor) }).ok()?;
        Some(KeptPipelines { cache, file, saving: Mutex::new(Saving { last: Instant::now(), has_news: false }) })
    }

    /// Notes that kernels have been compiled, and saves them unless that was done a moment ago.
    pub fn after_compiling(&self) {
        let mut saving = self.saving.lock();
        saving.has_news = saving.last.elapsed() < BETWEEN_SAVES;
        if !saving.has_news {
            saving.last = Instant::now();
            drop(saving);
            self.save();
        }
    }

    fn save(&self) {
        if let Some(data) = self.cache.get_data() {
            disk::write(&self.file, &[&stable_hash(&[&data]).to_le_bytes(), &data[..]].concat());
        }
    }
}

impl Drop for KeptPipelines {
    fn drop(&mut self) {
        if self.saving.get_mut().has_news {
            self.save();
        }
    }
}
