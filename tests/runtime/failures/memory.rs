use super::*;

const MIB: usize = 1 << 20;

fn mebibytes(count: usize, device: &Device) -> Result<Tensor> {
    Tensor::ones([count * MIB / 4], device)
}

#[test]
fn at_the_cap_idle_buffers_make_way_and_then_an_error_gives_the_bytes() {
    let device = device();
    device.set_memory_limit(10 * MIB as u64);
    in_both_modes(|| {
        let kept = mebibytes(2, &device)?;
        for size in [7, 5, 8] {
            assert_eq!(mebibytes(size, &device).and_then(|x| x.select(0, -1)?.item::<f32>())?, 1.0);
            let stats = device.stats();
            assert!(stats.live_bytes + stats.cached_bytes <= 10 * MIB as u64, "{stats:?}");
        }
        let too_large = mebibytes(9, &device)?;
        for outcome in [device.synchronize(), too_large.sum(..)?.item::<f32>().map(drop)] {
            let Err(Error::OutOfMemory { requested, in_use, .. }) = outcome else { panic!("{outcome:?}") };
            assert_eq!((requested, in_use), (9 * MIB as u64, 2 * MIB as u64));
        }
        let upload = Tensor::from_slice(&vec![0u8; 9 * MIB], [9 * MIB], &device);
        assert!(matches!(upload, Err(Error::OutOfMemory { .. })));
        assert_eq!(kept.mean(..)?.item::<f32>()?, 1.0);
        Ok(())
    });
    device.empty_cache();
    assert_eq!((device.stats().live_bytes, device.stats().cached_bytes), (0, 0));
}

/// Under `ulimit -v`, Mesa 22's software driver reports that it is out of memory. Later ones crash, and a GPU's memory
/// doesn't count, so on those the cap takes the limit's place.
#[test]
fn a_full_device_releases_its_caches_and_stays_usable() -> Result<()> {
    let device = device();
    if !device.info().to_string().contains("software, vulkan, Mesa 22.") {
        device.set_memory_limit(1024 * MIB as u64);
    } else if !is_child() {
        assert_passes(child("ulimit -v 2500000", "capped"));
        return Ok(());
    }
    // The driver needs memory of its own to compile these.
    let last = |x: &Tensor| x.select(0, -1)?.item::<f32>();
    last(&mebibytes(100, &device)?)?;
    let mut held = Vec::new();
    let error = loop {
        held.push(mebibytes(100, &device)?);
        if let Err(error) = device.synchronize() {
            break error;
        }
    };
    let Error::OutOfMemory { requested, in_use, .. } = error else { panic!("{error}") };
    assert!(
        held.len() > 3 && requested >= 100 * MIB as u64 && in_use == requested * (held.len() as u64 - 1),
        "{error}"
    );
    held.truncate(1);
    assert!(device.stats().cached_bytes >= 2 * requested);
    // No idle buffer is of this size.
    held.push(mebibytes(120, &device)?);
    assert_eq!([last(&held[0])?, last(&held[1])?], [1.0; 2]);
    Ok(())
}
