//! Products, convolutions, pooling and resizing.

use rushlight::prelude::*;

use super::{Call, Value, all, unknown};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let weight = || call.tensor(1, "weight");
    let bias = || call.optional::<Tensor>(2, "bias");
    let sizes = |position, name, default| call.or::<Vec<usize>>(position, name, vec![default]);
    let geometry = |dilation| -> Result<ConvOptions> {
        let options = ConvOptions::new().stride(&sizes(3, "stride", 1)?[..]).padding(&sizes(4, "padding", 0)?[..]);
        Ok(options.dilation(&sizes(dilation, "dilation", 1)?[..]).groups(call.or(6, "groups", 1)?))
    };
    let transposed = || -> Result<ConvOptions> { Ok(geometry(7)?.output_padding(&sizes(5, "output_padding", 0)?[..])) };
    let maximum = || -> Result<PoolOptions> {
        Ok(window(call)?.dilation(&sizes(4, "dilation", 1)?[..]).ceil_mode(call.or(5, "ceil_mode", false)?))
    };
    let average = || -> Result<PoolOptions> {
        let options = window(call)?.ceil_mode(call.or(4, "ceil_mode", false)?);
        Ok(options.count_include_pad(call.or(5, "count_include_pad", true)?))
    };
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
        "max_pool1d" => x()?.max_pool1d(maximum()?)?,
        "max_pool2d" => x()?.max_pool2d(maximum()?)?,
        "avg_pool1d" => x()?.avg_pool1d(average()?)?,
        "avg_pool2d" => x()?.avg_pool2d(average()?)?,
        "grid_sample" => x()?.grid_sample_with(&call.tensor(1, "grid")?, sampling(call)?)?,
        "adaptive_avg_pool1d" => x()?.adaptive_avg_pool1d(call.get(1, "output_size")?)?,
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
    Ok(resize.align_corners(call.or(4, "align_corners", false)?).antialias(call.keyword("antialias", false)?))
}
