use rushlight::Index;
use rushlight::prelude::*;

use super::{Class, Op, Results};
use crate::args::Args;

fn with(x: &Tensor, dim: usize, size: usize) -> Vec<usize> {
    x.shape().iter().enumerate().map(|(place, &own)| if place == dim { size } else { own }).collect()
}

/// Another shape with as many elements.
fn regrouped(a: &mut Args<'_>, x: &Tensor) -> [usize; 2] {
    let first = a.pick(&Vec::from_iter((1..=8).filter(|&size| x.numel().is_multiple_of(size))));
    [a.size(first), x.numel() / first]
}

fn order(a: &mut Args<'_>, x: &Tensor) -> Vec<isize> {
    let mut order: Vec<usize> = (0..x.ndim()).collect();
    (1..order.len()).for_each(|last| order.swap(last, a.below(last + 1)));
    order.into_iter().map(|dim| a.told(x, dim)).collect()
}

fn combination(a: &mut Args<'_>) -> ScatterOptions {
    ScatterOptions::new(a.pick(&[Combine::Sum, Combine::Max, Combine::Min])).include_self(a.flag())
}

fn pad_mode(a: &mut Args<'_>) -> PadMode {
    a.pick(&[PadMode::Constant(2.0), PadMode::Reflect, PadMode::Replicate, PadMode::Circular])
}

pub fn ops() -> Vec<Op> {
    let mut ops = methods! { |a|
        Move 26: narrow [x = a.array(1), (dim, size) = a.axis(&x), len = a.below(size + 1).max(size / 2)]
            (a.told(&x, dim), a.place(size - len + 1), a.size(len));
        Move 16: select [x = a.array(1), (dim, size) = a.axis(&x)] (a.told(&x, dim), a.place(size));
        Move 10: slice [x = a.array(1)]
            ([Index::from(a.offset()..).step(a.count(2).min(isize::MAX as usize) as isize)]);
        Move 14: transpose [x = a.array(2)] (a.dim(&x), a.dim(&x));
        Move 2: movedim [x = a.array(2)] (a.dim(&x), a.dim(&x));
        Move 2: flatten [x = a.array(1)] (0, a.dim(&x));
        Move 5: permute [x = a.array(2)] (order(a, &x));
        Move 6: view reshape [x = a.x()] (regrouped(a, &x));
        Move 1: unflatten [x = a.array(1), (dim, size) = a.axis(&x)] (a.told(&x, dim), [1, a.size(size)]);
        Move 3: unsqueeze squeeze unbind [x = a.array(1)] (a.dim(&x));
        Move 6: expand [x = a.x()] ([&[a.size(2)], x.shape()].concat());
        Move 1: expand_as [x = a.x()] (&Tensor::zeros([&[3], x.shape()].concat(), a.device)?);
        Move 3: diagonal [x = a.array(2)] (a.offset(), a.told(&x, 0), a.told(&x, 1));
        Move 2: unfold [x = a.array(1)] (a.dim(&x), a.size(2), a.count(2));
        Move 2: split chunk [x = a.array(1)] (a.count(3), a.dim(&x));
        Move 1: split_with_sizes [x = a.array(1), (dim, size) = a.axis(&x)]
            ([a.size(size / 2), size - size / 2], a.told(&x, dim));
        Move 12: copy [x = a.x()] ();
        Move 3: contiguous t [x = a.x()] ();
        Move 1: to [x = a.x()] (a.device);
        Move 4: flip [x = a.array(1)] (a.dims(&x));
        Move 2: roll [x = a.array(1)] ([a.offset()], [a.dim(&x)]);
        Ring 3: pad [x = a.array(2)] ([a.size(1), a.below(2)], pad_mode(a));
        Move 1: repeat [x = a.array(1)] ([vec![a.size(2)], vec![1; x.ndim() - 1]].concat());
        Move 1: repeat_interleave [x = a.array(1)] (a.size(2), a.dim(&x));
        Move 1: pixel_shuffle pixel_unshuffle [x = a.array(3)] (a.size(2));
        Move 1: tril tril_ triu triu_ [x = a.array(2)] (a.offset());
        Move 1: diag diag_embed [x = a.array(1)] (a.offset());
    };
    ops.extend(calls! { |a|
        Ring 8: cat = {
            let x = a.array(1)?;
            let ((dim, _), len) = (a.axis(&x), a.extent());
            Tensor::cat([&x, &a.shaped(&with(&x, dim, len), x.dtype())?], a.told(&x, dim))
        };
        Ring 3: stack = {
            let x = a.array(1)?;
            Tensor::stack([&x, &a.like(&x)?, &x], a.dim(&x))
        };
        Ring 1: meshgrid = Tensor::meshgrid([a.shaped(&[2], DType::F32)?, a.shaped(&[3], DType::F32)?]);
    });
    ops
}

pub fn indexing() -> Vec<Op> {
    let mut ops = methods! { |a|
        Move 4: gather [x = a.array(1), (dim, size) = a.axis(&x), len = a.extent()]
            (a.told(&x, dim), &a.index(&with(&x, dim, len), size)?);
        Move 4: index_select [x = a.array(1), (dim, size) = a.axis(&x), len = a.extent()]
            (a.told(&x, dim), &a.index(&[len], size)?);
        Move 2: index [x = a.array(1)] ([&a.index(&[2, 2], x.shape()[0])?]);
        Ring 1: one_hot bincount [x = Tensor::new([3, 0, a.below(4)], a.device)] (a.size(4));
        Ring 1: index_put index_put_ index_put_add index_put_add_ [x = a.array(1)]
            ([&a.index(&[3], x.shape()[0])?], a.number());
        Ring 1: index_fill index_fill_ [x = a.array(1), (dim, size) = a.axis(&x)]
            (a.told(&x, dim), &a.index(&[2], size)?, a.number());
        Ring 1: scatter scatter_ scatter_add scatter_add_ [x = a.array(1), (dim, size) = a.axis(&x), shape = with(&x, dim, 3)]
            (a.told(&x, dim), &a.index(&shape, size)?, &a.shaped(&shape, x.dtype())?);
        Ring 1: index_add index_add_ index_copy index_copy_ [x = a.array(1), (dim, size) = a.axis(&x)]
            (a.told(&x, dim), &a.index(&[3], size)?, &a.shaped(&with(&x, dim, 3), x.dtype())?);
        Sharp 2: scatter_reduce scatter_reduce_ [x = a.array(1), (dim, size) = a.axis(&x), shape = with(&x, dim, 3)]
            (a.told(&x, dim), &a.index(&shape, size)?, &a.shaped(&shape, x.dtype())?, combination(a));
        Sharp 1: bucketize [x = a.x()] (&Tensor::arange(0..3, a.device)?);
        Sharp 1: searchsorted [x = Tensor::arange(-2..3, a.device)] (a.x()?);
        Reading 1: unique_with unique_consecutive_with [x = a.array(1)] (a.flag().then(|| a.dim(&x)));
        Reading 1: nonzero [x = a.x()] ();
        Reading 1: masked_select [x = a.x()] (&a.mask(x.shape())?);
        Reading 1: repeat_interleave [x = a.array(1), (dim, size) = a.axis(&x)]
            (&a.index(&[size], 3)?, a.told(&x, dim));
        Sharp 1: nonzero_static [x = a.x()] (a.size(3));
        Sharp 1: sort_with argsort_with [x = a.array(1)] (a.dim(&x), a.pick(&[Order::Ascending, Order::Descending]));
        Sharp 1: topk [x = a.array(1)] (a.size(1), a.dim(&x));
        Singular 1: multinomial_with [x = a.spread(2)] (a.size(2), SampleOptions::new().replacement(a.flag()));
    };
    ops.extend(calls! { |a|
        Move 2: embedding_with = {
            let table = a.ranked(2)?;
            let ids = a.index(&[3], table.shape().first().copied().unwrap_or(1))?;
            let options = if a.flag() { EmbeddingOptions::new().padding_idx(a.size(0)) } else { EmbeddingOptions::new() };
            ids.embedding_with(&table, options)
        };
        Singular 1: embedding_bag_with = {
            let table = a.ranked(2)?;
            let ids = a.index(&[4], table.shape().first().copied().unwrap_or(1))?;
            let options = BagOptions::from(a.pick(&[Combine::Sum, Combine::Mean, Combine::Max]));
            ids.embedding_bag_with(&table, options.offsets(&Tensor::new([0, 3, 3], a.device)?))
        };
    });
    ops
}
