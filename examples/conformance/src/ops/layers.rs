//! Products, convolutions, pooling and resizing.

use rushlight::prelude::*;

use super::{Call, Value, all, unknown};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let weight = || call.tensor(1, "weight");
    let bias = || call.optional::<Tensor>(2, "bias");
    let sizes = |position, name, default| call.or::<Vec<usize>>(position, name, vec![default]);
    let geometry = |dilation| -> Result<ConvOptions> {
        let options = ConvOptions::new().stride(&sizes(3, "stride", 1)?[..]);
        let options = match call.or(4, "padding", String::new()).unwrap_or_default().as_str() {
            "same" => options.same_padding(),
            "valid" => options,
            _ => options.padding(&sizes(4, "padding", 0)?[..]),
        };
        Ok(options.dilation(&sizes(dilation, "dilation", 1)?[..]).groups(call.or(6, "groups", 1)?))
    };
    let transposed = || -> Result<ConvOptions> { Ok(geometry(7)?.output_padding(&sizes(5, "output_padding", 0)?[..])) };
    all([match call.op {
        "matmul" => x()?.matmul(&call.tensor(1, "other")?)?,
        "linear" => x()?.linear(&weight()?, &bias()?)?,
        "dot" => x()?.dot(&call.tensor(1, "other")?)?,
        "outer" => x()?.outer(&call.tensor(1, "vec2")?)?,
        "einsum" => Tensor::einsum(&call.get::<String>(0, "equation")?, &call.get::<Vec<Tensor>>(1, "operands")?)?,
        "conv1d" => x()?.conv1d_with(&weight()?, &bias()?, geometry(5)?)?,
        "conv2d" => x()?.conv2d_with(&weight()?, &bias()?, geometry(5)?)?,
        "conv_transpose1d" => x()?.conv_transpose1d_with(&weight()?, &bias()?, transposed()?)?,
        "conv_transpose2d" => x()?.conv_transpose2d_with(&weight()?, &bias()?, transposed()?)?,
        "conv3d" => x()?.conv3d_with(&weight()?, &bias()?, geometry(5)?)?,
        "conv_transpose3d" => x()?.conv_transpose3d_with(&weight()?, &bias()?, transposed()?)?,
        "grid_sample" => x()?.grid_sample_with(&call.tensor(1, "grid")?, sampling(call)?)?,
        "affine_grid" => {
            let options = GridOptions::new().align_corners(call.or(2, "align_corners", false)?);
            call.tensor(0, "theta")?.affine_grid_with(call.get::<Vec<usize>>(1, "size")?, options)?
        }
        "mm" | "bmm" | "mv" => x()?.matmul(&call.tensor(1, "mat2")?)?,
        "kron" => x()?.kron(&call.tensor(1, "other")?)?,
        "cross" => {
            let first_of_three = x()?.shape().iter().position(|&size| size == 3).unwrap_or(0) as isize;
            let default = if call.is_from("linalg") { -1 } else { first_of_three };
            x()?.cross(&call.tensor(1, "other")?, call.or(2, "dim", default)?)?
        }
        "tensordot" => match &call.or::<Vec<Vec<isize>>>(2, "dims", vec![vec![2]])?[..] {
            [own, theirs] => x()?.tensordot(&call.tensor(1, "b")?, own, theirs)?,
            [count] if count.len() == 1 => {
                x()?.tensordot(&call.tensor(1, "b")?, Vec::from_iter(-count[0]..0), Vec::from_iter(0..count[0]))?
            }
            _ => return Err(Error::other("dims is a number, or two lists")),
        },
        "interpolate" => x()?.interpolate(resize(call)?)?,
        _ => return Ok(None),
    }])
}

fn sampling(call: &Call<'_>) -> Result<GridOptions> {
    let options = GridOptions::new().align_corners(call.or(4, "align_corners", false)?);
    let options = match call.or(2, "mode", String::from("bilinear"))?.as_str() {
        "bilinear" => options,
        "nearest" => options.nearest(),
        "bicubic" => options.bicubic(),
        other => return Err(unknown("mode", other)),
    };
    match call.or(3, "padding_mode", String::from("zeros"))?.as_str() {
        "zeros" => Ok(options),
        "border" => Ok(options.border()),
        "reflection" => Ok(options.reflection()),
        other => Err(unknown("padding mode", other)),
    }
}

fn resize(call: &Call<'_>) -> Result<Resize> {
    let resize = match (call.optional::<Vec<usize>>(1, "size")?, call.optional::<Vec<f64>>(2, "scale_factor")?) {
        (Some(size), None) => Resize::to(&size[..]),
        (None, Some(factors)) => Resize::by_each(factors),
        _ => return Err(Error::other("it needs either size or scale_factor")),
    };
    let resize = match call.or(3, "mode", String::from("nearest"))?.as_str() {
        "nearest" => resize.nearest(),
        "nearest-exact" => resize.nearest_exact(),
        "linear" => resize.linear(),
        "bilinear" => resize.bilinear(),
        "trilinear" => resize.trilinear(),
        "bicubic" => resize.bicubic(),
        "area" => resize.area(),
        other => return Err(unknown("mode", other)),
    };
    let resize = resize.recompute_scale_factor(call.or(5, "recompute_scale_factor", false)?);
    Ok(resize.align_corners(call.or(4, "align_corners", false)?).antialias(call.or(6, "antialias", false)?))
}
