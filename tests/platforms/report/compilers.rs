//! Compiles one kernel with a vendor's compiler, and leaves its assembly beside its source.

use std::fs;
use std::path::Path;
use std::process::Command;

use rushlight::{Error, Result};

use crate::amd::Amd;
use crate::assembly::Assembly;
use crate::nvrtc::Compiler;
use crate::translate::translate;

pub struct Made {
    /// For each invocation.
    pub registers: u32,
    pub spilled_bytes: u32,
    pub assembly: Assembly,
}

pub fn amd(amd: &Amd, path: &Path) -> Result<Made> {
    amd.compile(&fs::read_to_string(path).map_err(Error::other)?)?;
    let written = std::env::var_os("NULL_GPU_LISTING").ok_or_else(|| Error::other("NULL_GPU_LISTING is not set"))?;
    let kept = path.with_extension("rx7900.txt");
    let listing = fs::rename(written, &kept).and_then(|()| fs::read_to_string(&kept)).map_err(Error::other)?;
    let statistic = |name: &str| {
        let value = listing.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse::<u32>().ok());
        value.ok_or_else(|| Error::other(format!("{} has no {name}", kept.display())))
    };
    if !listing.contains("s_endpgm") {
        return Err(Error::other("this build of RADV lists no assembly: it needs LLVM"));
    }
    let (registers, spilled_bytes) = (statistic("VGPRs")?, 4 * statistic("Spilled VGPRs")?);
    Ok(Made { registers, spilled_bytes, assembly: Assembly::of_amd(&listing) })
}

pub fn nvidia(architecture: i32, name: &str, path: &Path) -> Result<Made> {
    let code = translate(name, &fs::read_to_string(path).map_err(Error::other)?, true).map_err(Error::other)?.code;
    let compiled = Compiler::find((13, 0), architecture).and_then(|it| it.compile(&code)).map_err(Error::other)?;
    let cubin = path.with_extension("cubin");
    fs::write(&cubin, &compiled.image).map_err(Error::other)?;
    let listed = Command::new("nvdisasm").args(["-c", "-hex"]).arg(&cubin).output();
    let listed = listed.map_err(|error| Error::other(format!("nvdisasm can't be run: {error}")))?;
    if !listed.status.success() {
        return Err(Error::other(String::from_utf8_lossy(&listed.stderr).into_owned()));
    }
    let (log, listing) = (compiled.program.log(), String::from_utf8_lossy(&listed.stdout));
    let kept = path.with_extension(format!("sm_{architecture}.txt"));
    fs::write(kept, format!("{log}\n{listing}")).and_then(|()| fs::remove_file(cubin)).map_err(Error::other)?;
    let told = |unit: &str| {
        let value = log.split_once(unit).and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
        value.ok_or_else(|| Error::other(format!("NVRTC's log has no{unit}: {log}")))
    };
    let (registers, spilled_bytes) = (told(" registers")?, told(" bytes spill stores")?);
    Ok(Made { registers, spilled_bytes, assembly: Assembly::of_nvidia(&listing) })
}
