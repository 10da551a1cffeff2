//! Products, convolutions, pooling and resizing.

use rushlight::prelude::*;

use super::{Call, Value, all, unknown};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let weight = || call.tensor(1, "weight");
    let bias = || call.optional::<Tensor>(2, "bias");
    let sizes = |position, name, default| call.or::<Vec<usize>>(position, name, vec![default]);
    all([match call.op {
        "matmul" => x()?.matmul(&call.tensor(1, "other")?)?,
        "linear" => x()?.linear(&weight()?, &bias()?)?,
        "conv2d" => {
            let options = ConvOptions::new().stride(&sizes(3, "stride", 1)?[..]).padding(&sizes(4, "padding", 0)?[..]);
            x()?.conv2d(
                &weight()?,
                &bias()?,
                options.dilation(&sizes(5, "dilation", 1)?[..]).groups(call.or(6, "groups", 1)?),
            )?
        }
        "max_pool2d" => x()?.max_pool2d(window(call)?.dilation(&sizes(4, "dilation", 1)?[..]).ceil_mode(call.or(
            5,
            "ceil_mode",
            false,
        )?))?,
        "avg_pool2d" => {
            let options = window(call)?.ceil_mode(call.or(4, "ceil_mode", false)?);
            x()?.avg_pool2d(options.count_include_pad(call.or(5, "count_include_pad", true)?))?
        }
        "adaptive_avg_pool2d" => x()?.adaptive_avg_pool2d(&call.get::<Vec<usize>>(1, "output_size")?[..])?,
        "interpolate" => x()?.interpolate(resize(call)?)?,
        _ => return Ok(None),
    }])
}

fn window(call: &Call<'_>) -> Result<PoolOptions> {
    let kernel: Vec<usize> = call.get(1, "kernel_size")?;
    let (stride, padding) = (call.or(2, "stride", kernel.clone())?, call.or(3, "padding", vec![0])?);
    Ok(PoolOptions::new(&kernel[..]).stride(&stride[..]).padding(&padding[..]))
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
    Ok(resize.align_corners(call.or(4, "align_corners", false)?).antialias(call.keyword("antialias", false)?))
}
