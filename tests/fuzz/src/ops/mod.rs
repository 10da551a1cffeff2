//! How to call each public op. A test fails when one is missing.

use std::sync::LazyLock;

use rushlight::prelude::*;

use crate::args::Args;

/// What an op does to errors of rounding in its operands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    /// It only moves elements, so it takes anything.
    Move,
    /// It adds and multiplies, which is exact on small whole numbers.
    Ring,
    /// It rounds, and it and its gradient change gently.
    Smooth,
    /// It or its gradient jumps, so it needs exact operands. Whole results are then exact.
    Sharp,
    /// It needs exact operands, and rounds.
    Singular,
    /// Like `Sharp`, and it waits for the device.
    Reading,
}

pub struct Op {
    pub name: &'static str,
    pub(crate) class: Class,
    /// How often it is chosen.
    pub(crate) weight: usize,
    pub call: fn(&mut Args<'_>) -> Result<Vec<Tensor>>,
}

trait Results {
    fn list(self) -> Vec<Tensor>;
}

macro_rules! results {
    ($($type:ty: |$value:pat_param| $list:expr;)*) => {$(
        impl Results for $type {
            fn list(self) -> Vec<Tensor> {
                let $value = self;
                $list
            }
        }
    )*};
}

results! {
    (): |()| vec![];
    Tensor: |tensor| vec![tensor];
    Vec<Tensor>: |tensors| tensors;
    (Tensor, Tensor): |pair| <[_; 2]>::from(pair).into();
    (Tensor, Tensor, Tensor): |triple| <[_; 3]>::from(triple).into();
}

/// A row is `Class weight: names(x = operand, more = bindings) arguments;`, and calls each name as a method of `x`.
macro_rules! methods {
    (|$a:ident| $($class:ident $weight:literal: $($name:ident)* [$($bindings:tt)*] $arguments:tt;)*) => {{
        let mut ops = Vec::new();
        $(methods!(@row ops $a $class $weight [$($bindings)*] $arguments $($name)*);)*
        ops
    }};
    (@row $ops:ident $a:ident $class:ident $weight:literal $bindings:tt $arguments:tt $($name:ident)*) => {
        $($ops.push(Op { name: stringify!($name), class: Class::$class, weight: $weight, call: |$a| methods!(@call $bindings $name $arguments) });)*
    };
    (@call [$x:ident = $operand:expr $(, $more:pat = $value:expr)*] $name:ident $arguments:tt) => {{
        let $x = $operand?;
        $(let $more = $value;)*
        $x.$name $arguments.map(Results::list)
    }};
}

/// A row is `Class weight: name = call;`.
macro_rules! calls {
    (|$a:ident| $($class:ident $weight:literal: $name:ident = $call:expr;)*) => {
        vec![$(Op { name: stringify!($name), class: Class::$class, weight: $weight, call: |$a| $call.map(Results::list) }),*]
    };
}

mod elementwise;
mod heavy;
mod shapes;

pub fn all_ops() -> &'static [Op] {
    static ALL: LazyLock<Vec<Op>> = LazyLock::new(|| {
        [
            elementwise::ops(),
            shapes::ops(),
            shapes::indexing(),
            heavy::reductions(),
            heavy::layers(),
            heavy::linalg(),
            heavy::signals(),
            tape(),
        ]
        .into_iter()
        .flatten()
        .collect()
    });
    &ALL
}

fn tape() -> Vec<Op> {
    calls! { |a|
        Move 110: backward = {
            let (mut x, retain) = (a.float()?, a.flag());
            if a.poison.is_some() {
                x = x.to_dtype(DType::F32)?.requires_grad_(true)?;
            }
            a.class = Class::Sharp;
            x.backward_with(BackwardOptions::new().gradient(&a.like(&x)?.detach()).retain_graph(retain))
        };
        Smooth 10: grad = {
            let (x, leaves) = (a.float()?.sum(..)?, a.handles.leaves().to_vec());
            a.handles.note_gradient();
            grad_with(&x, leaves.last(), BackwardOptions::new().create_graph(a.flag()))
        };
        Move 10: detach = a.x().map(|x| x.detach());
        Move 4: requires_grad_ = {
            let leaf = a.float()?.detach().copy()?.requires_grad_(true)?;
            a.handles.add_leaf(&leaf);
            Ok::<_, Error>(leaf)
        };
        Smooth 4: checkpoint = rushlight::checkpoint(|x| x[0].sin()? * &x[0], [a.float()?]);
    }
}
