//! Puts the kernels that `validate` has gathered through the compilers that their platforms use.
//!
//! A compiler is a process that reads the path of a file, and answers with one line: `ok`, or what is wrong. So a crash
//! fails one kernel. There are thousands, so a pass is remembered, by all that it depends on.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use naga::back::{hlsl, msl};
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rushlight::{Error, Platform, Result};

use crate::Arguments;
use crate::amd::{Amd, has_bounds_checks};
use crate::tally::{Tally, share_out};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Compiler {
    Amd,
    Fxc,
    Dxc,
    Tint,
    /// Only naga's writer: Apple's compiler runs on no other system.
    Metal,
}

impl Compiler {
    fn platforms(self) -> &'static [Platform] {
        match self {
            // The others' compilers need a card.
            Compiler::Amd => &[Platform::Amd, Platform::Nvidia, Platform::Intel, Platform::Phone],
            Compiler::Fxc => &[Platform::Dx12Fxc, Platform::Warp],
            Compiler::Dxc => &[Platform::Dx12Dxc],
            Compiler::Tint => &[Platform::WebGpu],
            Compiler::Metal => &[Platform::Apple],
        }
    }

    /// A kernel that naga takes, and this compiler must refuse.
    fn planted_fault(self) -> &'static str {
        match self {
            Compiler::Fxc | Compiler::Tint => include_str!("../planted/varying_barrier.wgsl"),
            Compiler::Amd | Compiler::Dxc => include_str!("../planted/too_much_memory.wgsl"),
            Compiler::Metal => include_str!("../planted/ray_query.wgsl"),
        }
    }

    /// What wgpu would hand it for a kernel.
    fn input(self, source: &str) -> Result<String> {
        if matches!(self, Compiler::Amd | Compiler::Tint) {
            return Ok(source.into());
        }
        let module = naga::front::wgsl::parse_str(source).map_err(Error::other)?;
        let info =
            Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).map_err(Error::other)?;
        if self == Compiler::Metal {
            let policy =
                if has_bounds_checks(source) { BoundsCheckPolicy::Restrict } else { BoundsCheckPolicy::Unchecked };
            let options = msl::Options {
                lang_version: (2, 3),
                bounds_check_policies: BoundsCheckPolicies { index: policy, buffer: policy, ..Default::default() },
                ..Default::default()
            };
            let (text, written) =
                msl::write_string(&module, &info, &options, &Default::default()).map_err(Error::other)?;
            return written.entry_point_names[0].clone().map(|_| text).map_err(Error::other);
        }
        let options = hlsl::Options {
            shader_model: if self == Compiler::Fxc { hlsl::ShaderModel::V5_1 } else { hlsl::ShaderModel::V6_6 },
            restrict_indexing: has_bounds_checks(source),
            force_loop_bounding: false,
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        };
        let (mut text, pipeline) = (String::new(), Default::default());
        let written =
            hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None).map_err(Error::other)?;
        written.entry_point_names[0].clone().map(|_| text).map_err(Error::other)
    }
}

pub fn run(compiler: Compiler, command: &[String], arguments: &Arguments, tally: &Tally) -> Result<()> {
    let folder = &arguments.work.join(format!("{compiler:?}").to_lowercase());
    fs::create_dir_all(folder).map_err(Error::other)?;
    let start = || Process { compiler, command, folder, running: None };
    let refusal = start().compile(compiler.planted_fault()).err().filter(|error| !error.to_string().contains(DIED));
    println!("a planted fault: {}", refusal.as_ref().ok_or_else(|| Error::other("a planted fault was not refused"))?);

    share_out(&kernels(compiler, arguments).map_err(Error::other)?, |paths| {
        let mut process = start();
        for path in paths {
            tally.record(path.display(), process.compile(&fs::read_to_string(path).map_err(Error::other)?));
        }
        Ok(())
    })
}

/// Each kernel once, though several platforms have it. A sample takes as many of each name.
fn kernels(compiler: Compiler, arguments: &Arguments) -> io::Result<Vec<PathBuf>> {
    let mut paths = BTreeMap::new();
    for &platform in compiler.platforms() {
        for entry in fs::read_dir(arguments.folder(platform))? {
            let entry = entry?;
            paths.entry(entry.file_name().to_string_lossy().into_owned()).or_insert(entry.path());
        }
    }
    let most = match compiler {
        _ if arguments.quick => 3,
        // These would take hours.
        Compiler::Fxc | Compiler::Dxc if !arguments.all => 60,
        _ => usize::MAX,
    };
    let mut counts = HashMap::<String, usize>::new();
    paths.retain(|file, _| {
        let Some((name, _)) = file.rsplit_once('-') else { return false };
        *counts.entry(name.into()).and_modify(|count| *count += 1).or_insert(1) <= most
    });
    Ok(paths.into_values().collect())
}

const DIED: &str = "the compiler died";

struct Process<'a> {
    compiler: Compiler,
    command: &'a [String],
    /// Holds an empty file for each pass, and the input of each failure.
    folder: &'a Path,
    running: Option<(Child, BufReader<ChildStdout>)>,
}

impl Process<'_> {
    fn compile(&mut self, source: &str) -> Result<()> {
        let input = self.compiler.input(source)?;
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((&input, self.command));
        let (path, pass) = (self.folder.join(format!("{key:016x}.txt")), self.folder.join(format!("{key:016x}.ok")));
        if self.compiler == Compiler::Metal || (pass.exists() && source != self.compiler.planted_fault()) {
            return Ok(());
        }
        fs::write(&path, input).map_err(Error::other)?;
        match self.ask(&path).map_err(|error| Error::other(format!("{DIED}: {error}")))?.trim() {
            "ok" => fs::write(pass, "").map(|()| drop(fs::remove_file(path))).map_err(Error::other),
            problem => Err(Error::other(problem.to_owned())),
        }
    }

    fn ask(&mut self, path: &Path) -> io::Result<String> {
        let (mut child, mut answers) = match self.running.take() {
            Some(running) => running,
            None => {
                let (program, words) = self.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
                let mut child =
                    Command::new(program).args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
                let answers = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
                (child, answers)
            }
        };
        let mut answer = String::new();
        writeln!(child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?, "{}", path.display())?;
        if answers.read_line(&mut answer)? == 0 {
            return Err(io::Error::other(child.wait()?.to_string()));
        }
        self.running = Some((child, answers));
        Ok(answer)
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        // Waiting closes its input, which tells it to end.
        if let Some((child, _)) = &mut self.running {
            drop(child.wait());
        }
    }
}

pub fn serve_amd() -> Result<()> {
    let amd = Amd::open()?;
    for path in io::stdin().lines() {
        let outcome = amd.compile(&path.and_then(fs::read_to_string).map_err(Error::other)?);
        println!("{}", outcome.map_or_else(|error| error.to_string().replace('\n', " "), |()| "ok".into()));
    }
    Ok(())
}
