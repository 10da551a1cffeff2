//! What needs processes of its own.

use std::cell::RefCell;
use std::path::Path;
use std::sync::OnceLock;
use std::task::{Context, Wake, Waker};

use super::*;

#[test]
fn the_process_exits_cleanly_with_work_in_flight_and_tensors_in_statics() -> Result<()> {
    static KEPT: OnceLock<Tensor> = OnceLock::new();
    thread_local! {
        static LOCAL: RefCell<Vec<Tensor>> = const { RefCell::new(Vec::new()) };
    }
    struct Nobody;
    impl Wake for Nobody {
        fn wake(self: std::sync::Arc<Self>) {}
    }
    let Ok(ending) = std::env::var(CHILD) else {
        for ending in ["return", "exit", "exit inside compile"] {
            let output = child("", ending).output()?;
            assert!(output.status.success() && output.stderr.is_empty(), "{ending}: {output:?}");
        }
        return Ok(());
    };
    // This device's last handle is dropped with the thread's locals.
    std::thread::spawn(|| LOCAL.set(vec![leaf([8], &device()).exp().unwrap()])).join().unwrap();
    let x = KEPT.get_or_init(|| leaf([512, 512], &device()));
    let product = (0..20).try_fold(x.clone(), |product, _| product.matmul(x))?;
    let mut read = product.to_vec_async::<f32>();
    drop(std::pin::Pin::new(&mut read).poll(&mut Context::from_waker(&Waker::from(std::sync::Arc::new(Nobody)))));
    LOCAL.set(vec![product]);
    run(ending.ends_with("compile"), || x.exp().map(|_| ending.starts_with("exit").then(|| std::process::exit(0))))
        .map(drop)
}

/// The bits of a few steps whose gradients are summed at places that data chooses.
fn trained(device: &Device) -> Result<Vec<u32>> {
    device.manual_seed(5);
    let (table, head) = (Embedding::new(7, 128, device)?, Linear::new(128, 130, device)?);
    let mut optimizer = AdamW::new([table.parameters(), head.parameters()].concat(), 0.01)?;
    for step in 0..4 {
        compile(|| {
            let ids = Tensor::randint(0..7, [600], device)?;
            let logits = head.forward(&table.forward(&ids)?.dropout(0.1)?)?;
            optimizer.zero_grad();
            (Tensor::zeros([7, 130], device)?.index_add(0, &ids, &logits)?.square()?.mean(..)
                + logits.cross_entropy(&ids)?)?
            .backward()?;
            optimizer.step()
        })?;
        if step == 2 {
            device.tune()?;
        }
    }
    Ok(floats(&table.parameters()[0]).into_iter().map(f32::to_bits).collect())
}

#[test]
fn processes_that_share_a_cache_at_once_all_get_the_same_bits() -> Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shared-cache");
    let open = |autotune| Device::builder().cache_dir(Some(&folder.join("cache"))).autotune(autotune).build();
    if let Ok(name) = std::env::var(CHILD) {
        return Ok(std::fs::write(folder.join(name), bytemuck::cast_slice(&trained(&open(true)?)?))?);
    }
    drop(std::fs::remove_dir_all(&folder));
    std::thread::scope(|scope| {
        ["one", "two"].map(|name| child("", name)).map(|child| drop(scope.spawn(|| assert_passes(child))))
    });
    let (want, later) = (trained(&open(false)?)?, open(true)?);
    for name in ["one", "two"] {
        assert!(std::fs::read(folder.join(name))? == bytemuck::cast_slice::<_, u8>(&want), "process {name} differs");
    }
    assert!(trained(&later)? == want && later.tuning_stats().recalled > 0, "{:?}", later.tuning_stats());
    Ok(())
}
