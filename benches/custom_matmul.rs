//! Checks a matrix product that you have written in WGSL, and ranks it against every built-in variant:
//! `cargo bench --bench custom_matmul -- FILE`. It uses the public API alone.

#[path = "kernels/measure.rs"]
mod measure;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use rushlight::prelude::*;
use rushlight::{AdapterKind, Kernel, Variant};

use crate::measure::{Amount, Contest};

/// Checks a WGSL kernel for c = a b, and ranks it against the built-in ones.
///
/// Binding 0 is a uniform of the u32 sizes m, n and k. Bindings 1 to 3 are a [m, k], b [k, n] and c [m, n], row-major
/// f32. benches/custom_matmul.wgsl is a kernel to start from.
#[derive(Parser)]
struct Arguments {
    /// The kernel [default: benches/custom_matmul.wgsl]
    file: Option<PathBuf>,
    /// The part of c that one workgroup computes. Workgroups go across columns in x, and down rows in y
    #[arg(long, num_args = 2, value_names = ["ROWS", "COLUMNS"], default_values = ["32", "32"], value_parser = positive)]
    tile: Vec<usize>,
    /// Check only sizes that are multiples of this, for a kernel that handles no others
    #[arg(long, default_value_t = 1, value_parser = positive)]
    multiple: usize,
    /// The side of the square matrices that are timed [default: 4096 on a discrete GPU, else 512]
    #[arg(long, value_parser = positive)]
    size: Option<usize>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn positive(text: &str) -> Result<usize, String> {
    text.parse().ok().filter(|number| (1..=1 << 15).contains(number)).ok_or("it must be from 1 to 32768".into())
}

#[derive(Clone)]
struct Product {
    kernel: Kernel,
    tile: [usize; 2],
}

impl Product {
    /// Writes into `c` if there is one.
    fn run(&self, a: &Tensor, b: &Tensor, c: Option<&Tensor>) -> Result<[Tensor; 1]> {
        let ([m, k], [_, n]) = (a.dims()?, b.dims()?);
        let call = self.kernel.call().scalar(m).scalar(n).scalar(k).input(a).input(b);
        let call = if let Some(c) = c { call.in_place(c) } else { call.output_uninit([m, n], a) };
        call.run([n.div_ceil(self.tile[1]), m.div_ceil(self.tile[0])])
    }

    /// Small whole numbers give exact sums in any order, and an element that is never written stays NaN.
    fn check(&self, [m, n, k]: [usize; 3], device: &Device) -> Result<()> {
        let operand = |shape| Tensor::randint(-4..5, shape, device)?.to_dtype(DType::F32);
        let (a, b) = (operand([m, k])?, operand([k, n])?);
        let [c] = self.run(&a, &b, Some(&Tensor::full([m, n], f64::NAN, device)?))?;
        let (got, want) = (c.to_vec::<f32>()?, a.matmul(&b)?.to_vec::<f32>()?);
        got.iter().zip(&want).position(|(got, want)| got != want).map_or(Ok(()), |at| {
            let (row, column, got, want) = (at / n, at % n, got[at], want[at]);
            Err(Error::other(format!(
                "for m = {m}, n = {n}, k = {k}, c[{row}, {column}] is {got} and should be {want}"
            )))
        })
    }
}

fn run(arguments: Arguments) -> Result<()> {
    // Cargo starts a benchmark in its own package, and leaves the shell's folder in `PWD`.
    let given =
        arguments.file.map(|file| std::env::var_os("PWD").map_or(file.clone(), |from| Path::new(&from).join(file)));
    let path = given.unwrap_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("custom_matmul.wgsl"));
    let bytes = std::fs::read(&path).map_err(|error| Error::other(format!("{}: {error}", path.display())))?;
    let (source, ..) = encoding_rs::UTF_8.decode(&bytes);
    let name: &str = path.file_name().unwrap_or_default().to_string_lossy().into_owned().leak();
    let product = Product { kernel: Kernel::new(name, &source)?, tile: [arguments.tile[0], arguments.tile[1]] };

    let device = Device::new()?;
    println!("adapter: {}", device.info());
    let side = arguments.size.unwrap_or(if device.info().kind == AdapterKind::Discrete { 4096 } else { 512 });
    let side = side.next_multiple_of(arguments.multiple);
    let sizes = [[1, 1, 1], [64, 64, 64], [3, 130, 7], [129, 5, 33], [67, 95, 301], [side; 3]];
    sizes
        .iter()
        .try_for_each(|sizes| product.check(sizes.map(|size| size.next_multiple_of(arguments.multiple)), &device))?;
    println!("{name} is right for {} sizes\n\n{side}³, f32:", sizes.len());

    let (a, b) = (Tensor::randn([side, side], &device)?, Tensor::randn([side, side], &device)?);
    let (amount, variants, operands) =
        (Amount::Flops(2 * side.pow(3)), device.variants(Variant::MATMUL), (a.clone(), b.clone()));
    let built_in =
        Contest::of_variants(String::new(), amount, variants, move || Ok(vec![operands.0.matmul(&operands.1)?]))?;
    let contest = built_in.with(name.into(), move || Ok(product.run(&a, &b, None)?.into()));
    let mut entries = measure::run("matmul", contest, &device, Duration::from_millis(500))?.entries;
    let own = entries[entries.len() - 1].1;
    entries.sort_by(|a, b| a.1.total_cmp(&b.1));
    for (rank, (label, seconds)) in (1..).zip(entries) {
        let (time, rate, mark) = (1e3 * seconds, amount.rate(seconds), if label == name { '>' } else { ' ' });
        println!("{mark} {rank}. {label:<24} {time:>10.3} ms {rate:>9.2} GFLOP/s {:>7.2}x yours", own / seconds);
    }
    Ok(())
}

fn main() -> ExitCode {
    run(Arguments::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
