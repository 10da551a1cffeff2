//! NVIDIA's own compiler, on the kernels that the stand-in has been given, which are in `STAND_IN_SOURCES`.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Mutex;

use crate::nvrtc::Compiler;
use crate::semantics::{PROGRAMS, assemble};
use crate::translate::translate;

const ARCHITECTURES: [i32; 2] = [75, 90];
/// The first with `bf16` and TF32. An older card is given no kernel with them.
const AMPERE: i32 = 80;
/// The names of the kernels whose speed is that of their registers.
const HEAVY: [&str; 4] = ["contract", "matmul", "conv", "attention"];

/// Starting the compiler takes longer than a small kernel does, so this many share a start.
const BATCH: usize = 16;
const SMALL_BYTES: usize = 20_000;

/// What ptxas says of a kernel, and its PTX.
struct Report {
    registers: u32,
    shared: u32,
    stack: u32,
    spills: u32,
    ptx: String,
}

/// A kernel's registers, shared bytes, stack bytes, spilled bytes and tensor-core instructions.
type Figures = [u32; 5];

fn compile(code: &str, architecture: i32) -> Result<Report, String> {
    compile_all(code, &["rushlight_".into()], architecture).map(|mut reports| reports.remove(0))
}

/// A report for each of the kernels whose symbols start with `prefixes`.
fn compile_all(code: &str, prefixes: &[String], architecture: i32) -> Result<Vec<Report>, String> {
    let compiled = Compiler::find((13, 0), architecture)?.compile(code)?;
    assert!(compiled.image.starts_with(b"\x7fELF"), "this is not NVIDIA's compiler");
    let (log, ptx) = (compiled.program.log(), compiled.program.ptx()?);
    let ptx = String::from_utf8_lossy(&ptx);
    let report = |prefix: &String| {
        let [log, ptx] = [(&*log, "Compiling entry function '"), (&*ptx, ".entry ")]
            .map(|(text, heading)| text.split(heading).find(|part| part.starts_with(prefix)).unwrap_or_default());
        let before = |unit: &str| log.split_once(unit).and_then(|(text, _)| text.rsplit(' ').next()?.parse().ok());
        let told = |unit: &str| before(unit).ok_or_else(|| format!("the log has no{unit}: {log}"));
        Ok(Report {
            registers: told(" registers")?,
            shared: before(" bytes smem").unwrap_or(0),
            stack: told(" bytes stack frame")?,
            spills: told(" bytes spill stores")? + told(" bytes spill loads")?,
            ptx: ptx.into(),
        })
    };
    prefixes.iter().map(report).collect()
}

/// There are thousands of kernels, so their figures are kept, by all that they depend on: the source, the compiler, and
/// the code that calls it.
fn figures(codes: &[String], architecture: i32) -> Vec<Result<Figures, String>> {
    let path = |code: &String| {
        let (mut hasher, caller) = (DefaultHasher::new(), include_str!("../../../src/backend/cuda/nvrtc.rs"));
        (code, architecture, Compiler::find((13, 0), architecture).unwrap().version, caller).hash(&mut hasher);
        PathBuf::from(std::env::var_os("STAND_IN_CACHE").unwrap()).join(format!("{}.figures", hasher.finish()))
    };
    let kept = |code| bytemuck::try_pod_read_unaligned(&std::fs::read(path(code)).ok()?).ok();
    let keep = |code, Report { registers, shared, stack, spills, ptx }| {
        let figures = [registers, shared, stack, spills, ptx.matches("wmma.mma.sync").count() as u32];
        std::fs::write(path(code), bytemuck::bytes_of(&figures)).unwrap();
        figures
    };

    let new: Vec<&String> = codes.iter().filter(|code| code.len() <= SMALL_BYTES && kept(code).is_none()).collect();
    let prefixes = Vec::from_iter((0..new.len()).map(|number| format!("k{number}_")));
    let wrap = |(code, prefix): (&&String, &String)| {
        format!("namespace {prefix} {{\n{}\n}}\n", code.replace(") rushlight_", &format!(") {prefix}")))
    };
    if !new.is_empty() {
        let reports = compile_all(&String::from_iter(new.iter().zip(&prefixes).map(wrap)), &prefixes, architecture);
        // After an error or a spill, a kernel is compiled alone, as the back end would compile it.
        let clean = new.into_iter().zip(reports.unwrap_or_default()).filter(|(_, report)| report.spills == 0);
        clean.for_each(|(code, report)| _ = keep(code, report));
    }
    codes.iter().map(|code| kept(code).map_or_else(|| Ok(keep(code, compile(code, architecture)?)), Ok)).collect()
}

fn kernel_name(code: &str) -> &str {
    code.rsplit_once(") rushlight_").and_then(|(_, rest)| rest.split('(').next()).unwrap()
}

#[test]
fn the_semantic_programs_compile() {
    for ((name, program), architecture) in PROGRAMS.into_iter().zip(ARCHITECTURES.into_iter().cycle()) {
        let code = translate(name, &assemble(program).0, false).unwrap().code;
        compile(&code, architecture).unwrap_or_else(|log| panic!("{name}: {log}"));
    }
}

#[test]
fn a_card_that_is_newer_than_the_compiler_gets_ptx() {
    let code = translate("test", "@compute @workgroup_size(1) fn main() {}", true).unwrap().code;
    let image = Compiler::find((14, 0), 150).unwrap().compile(&code).unwrap().image;
    let ptx = std::ffi::CStr::from_bytes_with_nul(&image).unwrap().to_string_lossy();
    assert!(ptx.contains(".target sm_121") && ptx.contains(".entry rushlight_test"), "{ptx}");
}

#[test]
fn vectors_move_whole_and_private_state_stays_in_registers() {
    let source = "
        @group(0) @binding(0) var<uniform> order: array<vec4<u32>, 4>;
        @group(0) @binding(1) var<storage> a: array<vec4<f32>>;
        @group(0) @binding(2) var<storage, read_write> b: array<vec4<f32>>;
        var<private> sums: array<vec4<f32>, 4>;
        fn add(i: u32) { for (var k = 0u; k < 4u; k++) { sums[k] += a[i + k]; } }
        @compute @workgroup_size(96) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
            add(id.x);
            sums[3][order[id.x % 4u].x] = 1.0;
            b[id.x] = sums[0] * sums[1] + sums[2] * sums[3];
        }";
    let report = compile(&translate("test", source, true).unwrap().code, 90).unwrap();
    assert_eq!(report.stack, 0);
    for instruction in ["ld.global.nc.v4.", "st.global.v4.", ".maxntid 96"] {
        assert!(report.ptx.contains(instruction), "no {instruction} in {}", report.ptx);
    }
}

/// It also prints the table of `docs/cuda.md`.
#[test]
fn every_kernel_compiles_and_the_heavy_ones_stay_in_registers() {
    let folder = std::env::var_os("STAND_IN_SOURCES").expect("run these tests through scripts/test-cuda");
    let paths: Vec<PathBuf> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let jobs = Mutex::new(paths.chunks(BATCH).flat_map(|paths| [0, 1].map(|column| (paths, column))));
    let (failures, table) = (Mutex::new(Vec::new()), Mutex::new(BTreeMap::<String, [Vec<[u32; 2]>; 2]>::new()));
    let work = || {
        while let Some((paths, column)) = { jobs.lock().unwrap().next() } {
            let codes: Vec<String> = paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect();
            let architecture = ARCHITECTURES[column];
            let suits = |code: &String| {
                architecture >= AMPERE || !(code.contains("struct bf16") || code.contains("tensor::TF32"))
            };
            let (paths, codes): (Vec<_>, Vec<_>) = paths.iter().zip(codes).filter(|(_, code)| suits(code)).unzip();
            for ((path, code), figures) in paths.iter().zip(&codes).zip(figures(&codes, architecture)) {
                let name = kernel_name(code);
                let fail = |why| {
                    failures.lock().unwrap().push(format!("{name}, sm_{architecture}, {}: {why}", path.display()))
                };
                let Ok([registers, shared, stack, spills, tensor_cores]) = figures.map_err(fail) else { continue };
                if HEAVY.iter().any(|heavy| name.starts_with(heavy)) && stack + spills > 0 {
                    fail(format!("{registers} registers, {stack} bytes of stack, {spills} of spills"));
                }
                if name.contains("cooperative") && tensor_cores == 0 {
                    fail("no tensor-core instruction".into());
                }
                table.lock().unwrap().entry(name.into()).or_default()[column].push([registers, shared]);
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work))
    });

    let (failures, table) = (failures.into_inner().unwrap(), table.into_inner().unwrap());
    println!(
        "\n| kernel | sources | registers, sm_75 | registers, sm_90 | shared bytes |\n| --- | --- | --- | --- | --- |"
    );
    for (name, [old, new]) in &table {
        let range = |rows: &[[u32; 2]], field: usize| {
            let values = rows.iter().map(|row| row[field]);
            let [least, most] = [values.clone().min(), values.max()].map(Option::unwrap_or_default);
            if least == most { least.to_string() } else { format!("{least} to {most}") }
        };
        println!("| `{name}` | {} | {} | {} | {} |", new.len(), range(old, 0), range(new, 0), range(new, 1));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    for needed in ["contract", "cooperative", "attention"] {
        assert!(table.keys().any(|name| name.contains(needed)), "no {needed} kernel was gathered");
    }
}
