//! Pooling, in one to three dimensions.

use rushlight::prelude::*;

use super::{Call, Value, all};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    let name = call.op.trim_end_matches("_with_indices");
    let with_indices = |position| Ok::<_, Error>(call.or(position, "return_indices", false)? || name != call.op);
    let maximum = || {
        let options = window(call, 1)?.dilation(&call.or(4, "dilation", vec![1])?[..]);
        Ok::<_, Error>(options.ceil_mode(call.or(5, "ceil_mode", false)?))
    };
    let divisor = || call.optional::<isize>(6, "divisor_override");
    let average = || {
        let options = window(call, 1)?.ceil_mode(call.or(4, "ceil_mode", false)?);
        let options = options.count_include_pad(call.or(5, "count_include_pad", true)?);
        Ok::<_, Error>(divisor()?.map(isize::unsigned_abs).into_iter().fold(options, PoolOptions::divisor_override))
    };
    let powers = || {
        let kernel: Vec<usize> = call.get(2, "kernel_size")?;
        let options = PoolOptions::new(&kernel[..]).stride(&call.or(3, "stride", kernel.clone())?[..]);
        Ok::<_, Error>(options.ceil_mode(call.or(4, "ceil_mode", false)?))
    };
    // A size of null keeps the input's.
    let sizes = || {
        let (given, shape) = (call.get::<Vec<Option<usize>>>(1, "output_size")?, x()?.shape().to_vec());
        let own = &shape[shape.len().saturating_sub(given.len())..];
        Ok::<_, Error>(Vec::from_iter(given.iter().zip(own).map(|(given, &own)| given.unwrap_or(own))))
    };
    macro_rules! pools {
        ($($rank:literal, $size:expr => $max:ident $max_at:ident $avg:ident $lp:ident $fit:ident $fit_at:ident $fit_avg:ident $back:ident $back_to:ident;)*) => {
            match name {
                $(
                    stringify!($max) if with_indices(6)? => all(<[_; 2]>::from(x()?.$max_at(maximum()?)?)),
                    stringify!($max) => all([x()?.$max(maximum()?)?]),
                    stringify!($avg) if divisor()?.is_some_and(isize::is_negative) => all([x()?.$avg(average()?)?.neg()?]),
                    stringify!($avg) => all([x()?.$avg(average()?)?]),
                    stringify!($lp) => all([x()?.$lp(call.get(1, "norm_type")?, powers()?)?]),
                    stringify!($fit) if with_indices(2)? => all(<[_; 2]>::from(x()?.$fit_at($size(&sizes()?))?)),
                    stringify!($fit) => all([x()?.$fit($size(&sizes()?))?]),
                    stringify!($fit_avg) => all([x()?.$fit_avg($size(&sizes()?))?]),
                    stringify!($back) => {
                        let (indices, options) = (call.tensor(1, "indices")?, window(call, 2)?);
                        all([match call.optional::<Vec<usize>>(5, "output_size")? {
                            Some(size) => x()?.$back_to(&indices, options, $size(&size[size.len().saturating_sub($rank)..]))?,
                            None => x()?.$back(&indices, options)?,
                        }])
                    }
                )*
                _ => Ok(None),
            }
        };
    }
    pools! {
        1, only => max_pool1d max_pool1d_with_indices avg_pool1d lp_pool1d adaptive_max_pool1d
            adaptive_max_pool1d_with_indices adaptive_avg_pool1d max_unpool1d max_unpool1d_with;
        2, each => max_pool2d max_pool2d_with_indices avg_pool2d lp_pool2d adaptive_max_pool2d
            adaptive_max_pool2d_with_indices adaptive_avg_pool2d max_unpool2d max_unpool2d_with;
        3, each => max_pool3d max_pool3d_with_indices avg_pool3d lp_pool3d adaptive_max_pool3d
            adaptive_max_pool3d_with_indices adaptive_avg_pool3d max_unpool3d max_unpool3d_with;
    }
}

fn only(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

fn each(sizes: &[usize]) -> &[usize] {
    sizes
}

/// From the kernel size at `position`, and the stride and the padding after it.
fn window(call: &Call<'_>, position: usize) -> Result<PoolOptions> {
    let kernel: Vec<usize> = call.get(position, "kernel_size")?;
    let stride = Some(call.or(position + 1, "stride", Vec::new())?).filter(|stride| !stride.is_empty());
    let padding = call.or(position + 2, "padding", vec![0])?;
    Ok(PoolOptions::new(&kernel[..]).stride(&stride.unwrap_or(kernel.clone())[..]).padding(&padding[..]))
}
