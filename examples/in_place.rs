//! A tour of in-place programs, each run eager and compiled: `cargo run --release --example in_place`.
//!
//! The first two are programs that tracing compilers tend to break. The others are real mistakes: they fail in both
//! modes, with an error that names the line that saved a tensor and the line that changed it, and then run fixed.

use rushlight::SparseCoo;
use rushlight::prelude::*;

/// A program returns a line that tells what it computed. Its flag applies the fix.
type Program = fn(&Device, bool) -> Result<String>;

fn main() -> Result<()> {
    let device = Device::new()?;
    println!("adapter: {}", device.info());
    let tour: [(&str, Program, Option<&str>); 6] = [
        ("Resize a slice of x, normalise x in place, then backward", resize_then_normalize, None),
        ("Under no_grad, add to a view of a parameter and return the view", update_through_a_view, None),
        (
            "Step the optimizer between a forward pass and its backward",
            step_too_early,
            Some("run the forward pass again"),
        ),
        ("ReLU in place on the result of a ReLU", relu_after_relu, Some("make the second ReLU out of place")),
        ("Assign to columns of a saved result", rescale_columns, Some("assign to a copy")),
        ("Assign to a slice of an SVD's output", rescale_singular_vectors, Some("assign to a copy")),
    ];
    for (number, (title, program, fix)) in (1..).zip(tour) {
        println!("\n{number}. {title}");
        show(&device, program, false, fix.is_some())?;
        if let Some(fix) = fix {
            println!("   The fix: {fix}.");
            show(&device, program, true, false)?;
        }
    }
    Ok(())
}

/// Runs a program in both modes, from the same seed, and prints each outcome.
fn show(device: &Device, program: Program, fixed: bool, should_fail: bool) -> Result<()> {
    for mode in ["eager", "compiled"] {
        device.manual_seed(0);
        let outcome = if mode == "eager" { program(device, fixed) } else { compile(|| program(device, fixed)) };
        match outcome {
            Ok(summary) if !should_fail => println!("   {mode:<8}  works: {summary}"),
            Err(error @ Error::SavedTensorModified(_)) if should_fail => {
                println!("   {mode:<8}  fails: {}", error.to_string().replace('\n', "\n             "));
            }
            Ok(_) => return Err(Error::other("the program should have failed")),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn resize_then_normalize(device: &Device, _: bool) -> Result<String> {
    let image = Tensor::rand([3, 128, 128], device)?.requires_grad_(true)?;
    let mean = Tensor::new([0.485, 0.456, 0.406], device)?.view([3, 1, 1])?;
    let std = Tensor::new([0.229, 0.224, 0.225], device)?.view([3, 1, 1])?;

    let x = image.copy()?;
    let thumbnail = x.slice(s![NewAxis, .., ..64, ..64])?.interpolate(Resize::to([32, 32]).bilinear())?;
    x.sub_(&mean)?.div_(&std)?;
    (thumbnail.mean(..)? + x.mean(..))?.backward()?;
    Ok(format!("x is at version {}, and {}", x.version(), gradient_of("the image", &image)?))
}

fn update_through_a_view(device: &Device, _: bool) -> Result<String> {
    let parameter = Tensor::zeros([4], device)?.requires_grad_(true)?;
    let view = no_grad(|| parameter.slice(s![1..3])?.add_(1.0))?;
    Ok(format!("the view is {view}, and the parameter {parameter}"))
}

struct Model {
    block: Sequential,
}

module!(Model { block });

fn step_too_early(device: &Device, fixed: bool) -> Result<String> {
    let block = Sequential::new().push(Linear::new(6, 200, device)?).push(Relu).push(Linear::new(200, 200, device)?);
    let model = Model { block: block.push(Relu).push(Linear::new(200, 2, device)?) };
    let mut optimizer = AdamW::new(model.parameters(), 1e-3)?;
    let x = Tensor::randn([4, 6], device)?;

    let mut output = model.block.forward(&x)?;
    output.mean(..)?.backward_with(BackwardOptions::new().retain_graph(true))?;
    optimizer.step()?;
    if fixed {
        output = model.block.forward(&x)?;
    }
    optimizer.zero_grad();
    output.square()?.mean(..)?.backward()?;
    gradient_of("block.0.weight", &model.parameters()[0])
}

fn relu_after_relu(device: &Device, fixed: bool) -> Result<String> {
    let block = Sequential::new().push(Linear::new(4, 2, device)?).push(Relu);
    let model = Model { block: if fixed { block.push(Relu) } else { block.push(ReluInPlace) } };
    let parameters = model.parameters();

    let output = model.block.forward(&Tensor::randn([4, 4], device)?)?;
    if !fixed {
        println!("             (the forward pass works, and sums to {:.4})", output.sum(..)?.item::<f32>()?);
    }
    output.sum(..)?.backward()?;
    gradient_of("block.0.weight", &parameters[0])
}

fn rescale_columns(device: &Device, fixed: bool) -> Result<String> {
    let x = Tensor::randn([5, 3, 3], device)?.requires_grad_(true)?;
    let saved = x.tanh()?;
    let m = if fixed { saved.copy()? } else { saved };
    m.slice(s![.., .., ..2])?.copy_(m.slice(s![.., .., ..2])?.copy()? * 10.0)?;
    m.sum(..)?.backward()?;
    gradient_of("x", &x)
}

fn rescale_singular_vectors(device: &Device, fixed: bool) -> Result<String> {
    let values = Tensor::randn([45_000], device)?.requires_grad_(true)?;
    let cell = Tensor::arange(0..45_000, device)?;
    let indices = Tensor::stack([cell.floor_divide(9)?, cell.floor_divide(3)?.remainder(3)?, cell.remainder(3)?], 0)?;
    let (u, _, vh) = SparseCoo::new(&indices, &values, [5000, 3, 3])?.to_dense()?.svd()?;
    let u = if fixed { u.copy()? } else { u };
    u.slice(s![.., ..2])?.copy_(u.slice(s![.., ..2])?.copy()? * 10.0)?;
    u.matmul(&vh)?.mean(..)?.backward()?;
    gradient_of("the values", &values)
}

fn gradient_of(name: &str, leaf: &Tensor) -> Result<String> {
    let gradient = leaf.grad().ok_or_else(|| Error::other(format!("{name} has no gradient")))?;
    Ok(format!("the gradient of {name} sums to {:.3}", gradient.sum(..)?.item::<f32>()?))
}

#[test]
fn each_program_has_the_outcome_that_the_tour_describes() -> Result<()> {
    main()
}
