//! The factorisations of a batch of matrices, and the results that each has.

use smallvec::smallvec;

use crate::dtype::DType;
use crate::layout::Shape;

/// It factors the `f32` matrices `[.., m, n]`. With `full`, the orthogonal factors are square.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    Svd { full: bool },
    Eigh,
    Qr { full: bool },
    Cholesky,
    Lu,
}

/// One result of a method, for one matrix.
pub(crate) struct Factor {
    pub name: &'static str,
    pub shape: Shape,
    pub dtype: DType,
}

impl Method {
    /// Its results for an `m` by `n` matrix. If it can fail, the last is a finding, which is then not zero.
    pub fn results(self, m: usize, n: usize) -> Vec<Factor> {
        let float = |name, shape: &[usize]| Factor { name, shape: shape.into(), dtype: DType::F32 };
        let finding = Factor { name: "finding", shape: smallvec![], dtype: DType::I32 };
        let k = m.min(n);
        match self {
            Method::Svd { full: true } => vec![float("u", &[m, m]), float("s", &[k]), float("vh", &[n, n]), finding],
            Method::Svd { full: false } => vec![float("u", &[m, k]), float("s", &[k]), float("vh", &[k, n]), finding],
            Method::Eigh => vec![float("values", &[n]), float("vectors", &[n, n]), finding],
            Method::Qr { full: true } => vec![float("q", &[m, m]), float("r", &[m, n])],
            Method::Qr { full: false } => vec![float("q", &[m, k]), float("r", &[k, n])],
            Method::Cholesky => vec![float("factor", &[n, n]), finding],
            Method::Lu => vec![
                float("factors", &[n, n]),
                Factor { name: "orders", shape: smallvec![2, n], dtype: DType::I32 },
                float("determinant", &[]),
                float("sign", &[]),
                float("logarithm", &[]),
                finding,
            ],
        }
    }
}
