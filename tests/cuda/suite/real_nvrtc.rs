//! NVIDIA's own compiler, on the kernels that the stand-in has been given, which are in `STAND_IN_SOURCES`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use cudarc::nvrtc::sys;

use crate::nvrtc::Compiler;
use crate::semantics::{PROGRAMS, assemble};
use crate::translate::translate;

const ARCHITECTURES: [i32; 2] = [75, 90];
/// The names of the kernels whose speed is that of their registers.
const HEAVY: [&str; 4] = ["contract", "matmul", "conv", "attention"];

/// What ptxas says of a kernel, and its PTX.
struct Report {
    registers: u32,
    shared: u32,
    stack: u32,
    spills: u32,
    ptx: String,
}

fn compile(code: &str, architecture: i32) -> Result<Report, String> {
    let compiled = Compiler::new(architecture)?.compile(code)?;
    assert!(compiled.cubin.starts_with(b"\x7fELF"), "this is not NVIDIA's compiler");
    let log = compiled.program.log();
    let before = |unit: &str| log.split_once(unit).and_then(|(text, _)| text.rsplit(' ').next()?.parse::<u32>().ok());
    let told = |unit: &str| before(unit).ok_or_else(|| format!("the log has no{unit}: {log}"));
    Ok(Report {
        registers: told(" registers")?,
        shared: before(" bytes smem").unwrap_or(0),
        stack: told(" bytes stack frame")?,
        spills: told(" bytes spill stores")? + told(" bytes spill loads")?,
        ptx: String::from_utf8_lossy(&compiled.program.output(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)?).into(),
    })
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
    let jobs = Mutex::new(paths.iter().flat_map(|path| [0, 1].map(|column| (path, column))));
    let (failures, table) = (Mutex::new(Vec::new()), Mutex::new(BTreeMap::<String, [Vec<[u32; 2]>; 2]>::new()));
    let work = || {
        while let Some((path, column)) = { jobs.lock().unwrap().next() } {
            let (code, architecture) = (std::fs::read_to_string(path).unwrap(), ARCHITECTURES[column]);
            let name = kernel_name(&code);
            let fail =
                |why| failures.lock().unwrap().push(format!("{name}, sm_{architecture}, {}: {why}", path.display()));
            match compile(&code, architecture) {
                Err(log) => fail(log),
                Ok(Report { registers, shared, stack, spills, ptx }) => {
                    if HEAVY.iter().any(|heavy| name.starts_with(heavy)) && stack + spills > 0 {
                        fail(format!("{registers} registers, {stack} bytes of stack, {spills} of spills"));
                    }
                    if name.contains("cooperative") && !ptx.contains("wmma.mma.sync") {
                        fail("no tensor-core instruction".into());
                    }
                    table.lock().unwrap().entry(name.into()).or_default()[column].push([registers, shared]);
                }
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
