//! No failure of a save spoils the file that is there.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use rushlight::prelude::*;

use super::{CHILD, child, complaint, folder};
use crate::common::{device, floats, train_step};

const ELEMENTS: usize = 1 << 18;

/// Saves four tensors that are all filled with `step`.
fn save(path: &Path, mut step: i32, device: &Device) -> Result<()> {
    let tensor = Tensor::from_slice(&vec![step; ELEMENTS], [ELEMENTS], device)?;
    let parts = ["a", "b", "c", "d"].into_iter().fold(Checkpoint::new(), |parts, name| parts.tensor(name, &tensor));
    parts.value("step", &mut step).save(path)
}

/// The step of a file that is whole.
fn saved_step(path: &Path, device: &Device) -> Result<i32> {
    let dict = StateDict::open(path)?.part("user");
    let step: i32 = dict.metadata()["step"].parse().unwrap();
    for name in ["a", "b", "c", "d"] {
        assert!(dict.get(name, device)?.to_vec::<i32>()? == vec![step; ELEMENTS]);
    }
    Ok(step)
}

fn count_files(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().filter(|entry| entry.as_ref().unwrap().metadata().unwrap().len() > 0).count()
}

#[test]
fn a_process_that_is_killed_while_it_saves_leaves_a_whole_checkpoint() -> Result<()> {
    let device = device();
    if let Some(path) = env::var_os(CHILD) {
        return (1..10_000).try_for_each(|step| save(path.as_ref(), step, &device).inspect(|()| println!("saved")));
    }
    let (folder, mut in_the_middle) = (folder("kills"), 0);
    let path = folder.join("run.safetensors");
    for round in 0..300 {
        let mut saver = child("", &path).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(saver.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("saved")));
        std::thread::sleep(Duration::from_micros(round * 3700 % 40_000));
        saver.kill().and_then(|()| saver.wait())?;
        assert!(saved_step(&path, &device)? >= 1);
        // Each save clears away the draft that the last kill left.
        assert!(count_files(&folder) <= 2);
        in_the_middle += count_files(&folder) - 1;
        if in_the_middle == 8 {
            save(&path, 0, &device)?;
            assert_eq!(count_files(&folder), 1);
            return Ok(());
        }
    }
    panic!("only {in_the_middle} kills came in the middle of a save");
}

#[cfg(unix)]
#[test]
fn a_full_disk_is_an_error_and_leaves_the_old_file_alone() -> Result<()> {
    if let Some(path) = env::var_os(CHILD) {
        let dict = StateDict::open(&path)?;
        assert!(complaint(dict.save(&path)).contains("run: it can't be written: File too large"));
        #[cfg(feature = "numpy")]
        assert!(complaint(dict.save_npz(&path)).contains("File too large"));
        return Ok(());
    }
    let (device, folder) = (device(), folder("full"));
    save(&folder.join("run"), 5, &device)?;
    super::assert_passes(child("trap '' XFSZ && ulimit -f 1000", folder.join("run")));
    assert_eq!((saved_step(&folder.join("run"), &device)?, fs::read_dir(folder)?.count()), (5, 1));
    Ok(())
}

#[test]
fn a_tensor_that_can_not_be_read_leaves_the_old_file_alone() -> Result<()> {
    let (device, path) = (device(), folder("unreadable").join("new/folder/run"));
    save(&path, 5, &device)?;
    let spoilt = Tensor::ones([2], &device)?.index_select(0, &Tensor::new([2], &device)?)?;
    assert!(matches!(Checkpoint::new().tensor("x", &spoilt).save(&path), Err(Error::IndexOutOfRange { .. })));
    assert_eq!(saved_step(&path, &device)?, 5);
    assert!(complaint(save(path.parent().unwrap(), 5, &device)).contains("not a regular file"));
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_keeps_a_link_and_permissions_and_an_open_dict_keeps_the_old_contents() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (device, folder) = (device(), folder("links"));
    let (file, link) = (folder.join("file"), folder.join("link"));
    save(&file, 1, &device)?;
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).and_then(|()| symlink("file", &link))?;
    let old = StateDict::open(&link)?;
    save(&link, 2, &device)?;
    assert!(link.is_symlink() && file.metadata()?.permissions().mode() & 0o777 == 0o600);
    assert_eq!((saved_step(&file, &device)?, old.get("user.a", &device)?.to_vec::<i32>()?[0]), (2, 1));
    Ok(())
}

#[test]
fn no_flipped_bit_changes_what_is_loaded() -> Result<()> {
    let device = device();
    let mut dict = Linear::new(2, 2, &device)?.state_dict()?;
    dict.metadata_mut().insert("lr".into(), "0.125".into());
    let whole = dict.to_bytes()?;
    let contents = |dict: &StateDict| {
        let tensor = |name| dict.get(name, &device).map(|tensor| floats(&tensor));
        Ok::<_, Error>((tensor("weight")?, tensor("bias")?, dict.metadata().get("lr").cloned()))
    };
    let want = contents(&dict)?;
    for bit in 0..8 * whole.len() {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        match StateDict::from_bytes(bytes).and_then(|dict| contents(&dict)) {
            Ok(got) => assert!(got == want && bit / 8 < whole.len() - 24, "bit {bit}"),
            Err(error) => assert!(matches!(error, Error::File { .. }), "{error}"),
        }
    }
    Ok(())
}

#[test]
fn a_read_only_file_is_kept() -> Result<()> {
    let path = folder("read-only").join("best");
    fs::write(&path, "keep")?;
    let mut permissions = path.metadata()?.permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&path, permissions)?;
    assert!(complaint(StateDict::new().save(&path)).contains("read-only") && fs::read(&path)? == b"keep");
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_save_goes_through_links_to_a_file_that_is_not_there_yet() -> Result<()> {
    let folder = folder("dangling");
    fs::create_dir(folder.join("volume"))?;
    for (link, target) in [("latest", "volume/next"), ("volume/next", "run"), ("circle", "circle")] {
        std::os::unix::fs::symlink(target, folder.join(link))?;
    }
    StateDict::new().save(folder.join("latest"))?;
    assert!(folder.join("latest").is_symlink() && StateDict::open(folder.join("volume/run")).is_ok());
    assert!(complaint(StateDict::new().save(folder.join("circle"))).contains("circle"));
    Ok(())
}

#[test]
fn a_thread_can_save_as_it_ends() {
    struct SavesWhenDropped(Linear, std::path::PathBuf);
    impl Drop for SavesWhenDropped {
        fn drop(&mut self) {
            step(&self.0);
            self.0.state_dict().unwrap().save(&self.1).unwrap();
        }
    }
    fn step(model: &Linear) {
        let device = model.weight.device();
        let (x, labels) = (Tensor::rand([2, 2], device).unwrap(), Tensor::new([0, 1], device).unwrap());
        compile(|| train_step(model, &mut AdamW::new(model.parameters(), 0.1)?, &x, &labels))
            .unwrap()
            .item::<f32>()
            .unwrap();
    }
    thread_local!(static RUN: std::cell::OnceCell<SavesWhenDropped> = const { std::cell::OnceCell::new() });

    let (model, path) = (Linear::new(2, 2, &device()).unwrap(), folder("ending").join("last"));
    let run = SavesWhenDropped(model, path.clone());
    // It is made before the library's own thread-locals, and so is dropped after them.
    std::thread::spawn(|| RUN.with(|own| step(&own.get_or_init(|| run).0))).join().unwrap();
    assert_eq!(StateDict::open(path).unwrap().names().len(), 2);
}
