//! Linear systems and inverses.

use smallvec::smallvec;

use super::Triangle;
use crate::autograd::unrecorded;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::graph::{Method, Op, Substitute};
use crate::layout::broadcast_shapes;
use crate::tensor::{Tensor, op};

const SINGULAR: &str = "is singular";

/// The side of the unknown `x` on which a system's matrix `a` stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Side {
    /// `a @ x = b`.
    Left,
    /// `x @ a = b`.
    Right,
}

/// The form of a triangular system. A plain [`Triangle`] converts into one.
#[derive(Clone, Debug)]
#[must_use]
pub struct TriangularOptions {
    triangle: Triangle,
    side: Side,
    unitriangular: bool,
}

impl From<Triangle> for TriangularOptions {
    fn from(triangle: Triangle) -> Self {
        TriangularOptions::new(triangle)
    }
}

impl TriangularOptions {
    /// `a @ x = b`, where only `triangle` of `a` is read.
    pub fn new(triangle: Triangle) -> Self {
        TriangularOptions { triangle, side: Side::Left, unitriangular: false }
    }

    /// The side on which the matrix stands.
    pub fn side(self, side: Side) -> Self {
        TriangularOptions { side, ..self }
    }

    /// Takes the diagonal to be ones, and doesn't read it.
    pub fn unitriangular(self, unitriangular: bool) -> Self {
        TriangularOptions { unitriangular, ..self }
    }
}

impl Tensor {
    /// The `x` for which `self @ x = b`, with the batches broadcast.
    ///
    /// `b` holds vectors if it has one dimension, or this tensor's shape without the last. A singular matrix is
    /// reported by the next read. A matrix can be as large as 1024 x 1024.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let a = Tensor::new([[0.0, 2.0], [4.0, 0.0]], &device)?;
    /// assert_eq!(a.solve(&Tensor::new([6.0, 8.0], &device)?)?.to_vec::<f32>()?, [2.0, 3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn solve(&self, b: &Tensor) -> Result<Tensor> {
        op("solve", || self.solve_with(b, Side::Left))
    }

    /// [`solve`](Tensor::solve), with this tensor on `side` of the unknown. On the right, `b` can't hold vectors.
    #[track_caller]
    pub fn solve_with(&self, b: &Tensor, side: Side) -> Result<Tensor> {
        op("solve", || {
            self.square_side()?;
            let vectors = b.ndim() == 1 || b.shape() == &self.shape()[..self.ndim() - 1];
            ensure!(
                !vectors || side == Side::Left,
                "Side::Right needs matrices, and shape {:?} holds vectors",
                b.shape()
            );
            let system = System { vectors, ..System::general(side) };
            system.run(self, b, |a| Ok(a.factor::<2>(Method::Lu, Some(SINGULAR))?.into()))
        })
    }

    /// The `x` for which `self @ x = b`, or `x @ self = b`, for triangular matrices of any size. The batches are
    /// broadcast. A zero on the diagonal gives infinities or NaN.
    ///
    /// ```
    /// # use rushlight::{prelude::*, Side, Triangle, TriangularOptions};
    /// # let device = Device::new()?;
    /// let (a, b) = (Tensor::new([[1.0, 0.0], [1.0, 2.0]], &device)?, Tensor::ones([2, 2], &device)?);
    /// assert_eq!(a.solve_triangular(&b, Triangle::Lower)?.to_vec::<f32>()?, [1.0, 1.0, 0.0, 0.0]);
    /// let from_the_right = TriangularOptions::new(Triangle::Lower).side(Side::Right);
    /// assert_eq!(a.solve_triangular(&b, from_the_right)?.to_vec::<f32>()?, [0.5; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn solve_triangular(&self, b: &Tensor, form: impl Into<TriangularOptions>) -> Result<Tensor> {
        op("solve_triangular", || {
            let TriangularOptions { triangle, side, unitriangular } = form.into();
            System { triangle: Some((triangle, unitriangular)), ..System::general(side) }
                .run(self, b, |_| Ok(Vec::new()))
        })
    }

    /// The inverse of each matrix. A singular one is reported by the next read.
    ///
    /// A matrix can be as large as 1024 x 1024.
    #[doc(alias = "inverse")]
    #[track_caller]
    pub fn inv(&self) -> Result<Tensor> {
        op("inv", || {
            let side = self.square_side()?;
            let [result] = self.through_f32(|a| {
                let lu = a.factor::<2>(Method::Lu, Some(SINGULAR))?;
                let result = unrecorded(|| System::general(Side::Left).value(a, &lu, &Tensor::eye(side, a.device())?))?;
                result.gradient_for(a, [&result], |grad, [y]| y.t()?.matmul(grad)?.matmul(&y.t()?)?.neg());
                Ok([result])
            })?;
            Ok(result)
        })
    }

    /// The transposed inverse of these `f32` matrices, from their factors and row orders. Nothing is checked.
    pub(super) fn inverse_transpose(&self, lu: &[Tensor]) -> Result<Tensor> {
        let system = System { transposed: true, ..System::general(Side::Left) };
        system.solve(self, lu, &Tensor::eye(self.square_side()?, self.device())?)
    }
}

/// Any system, seen as `m @ columns(x) = columns(b)`, where `m` is its matrix or the transpose of that.
#[derive(Clone, Copy)]
struct System {
    /// With whether its diagonal counts as ones. Without one, the matrix comes with its LU factors and row orders.
    triangle: Option<(Triangle, bool)>,
    side: Side,
    vectors: bool,
    transposed: bool,
}

impl System {
    fn general(side: Side) -> System {
        System { triangle: None, side, vectors: false, transposed: side == Side::Right }
    }

    fn columns(self, x: &Tensor) -> Result<Tensor> {
        match self.side {
            _ if self.vectors => x.unsqueeze(-1),
            Side::Left => Ok(x.clone()),
            Side::Right => x.t(),
        }
    }

    /// Checks a caller's operands, and solves with what `factor` makes of the matrix.
    fn run(self, a: &Tensor, b: &Tensor, factor: impl FnOnce(&Tensor) -> Result<Vec<Tensor>>) -> Result<Tensor> {
        let (side, b) = (a.square_side()?, b.widened()?);
        a.widened()?.check_same_dtype(&b)?;
        let misfit =
            || invalid!("a right-hand side of shape {:?} doesn't fit matrices of shape {:?}", b.shape(), a.shape());
        let columns = self.columns(&b)?;
        let (batch, _) = columns.matrix_shape().ok().filter(|(_, [rows, _])| *rows == side).ok_or_else(misfit)?;
        broadcast_shapes(a.matrix_shape()?.0, batch).map_err(|_| misfit())?;
        let [x] = a.through_f32(|a| Ok([self.solve(a, &factor(a)?, &b.to_dtype(DType::F32)?)?]))?;
        Ok(x)
    }

    /// The factors only stand in for `a`, which gets the whole gradient, so the rule can be differentiated again.
    fn solve(self, a: &Tensor, lu: &[Tensor], b: &Tensor) -> Result<Tensor> {
        let x = unrecorded(|| {
            let columns = self.value(a, lu, &self.columns(b)?)?;
            if self.vectors { columns.squeeze(-1) } else { self.columns(&columns) }
        })?;
        let saves: Vec<&Tensor> = [a, &x].into_iter().chain(lu).collect();
        Tensor::joint_gradient(&[&x], &[a, b], &saves, move |call| {
            let ([Some(grad)], [a, x, lu @ ..]) = (call.grads, call.saved) else { return Ok(smallvec![]) };
            let of_b = System { transposed: !self.transposed, ..self }.solve(a, lu, grad)?;
            let of_a = call.wanted[0].then(|| {
                let (left, right) = if self.transposed { (x, &of_b) } else { (&of_b, x) };
                let dense = self.columns(left)?.matmul(&self.columns(right)?.t()?)?.neg()?;
                self.triangle.iter().try_fold(dense, |dense, &(triangle, unit)| dense.within(triangle, unit))
            });
            Ok(smallvec![of_a.transpose()?, Some(of_b)])
        });
        Ok(x)
    }

    /// `columns(x)`, from `columns(b)`.
    fn value(self, a: &Tensor, lu: &[Tensor], b: &Tensor) -> Result<Tensor> {
        let ((left, square), (right, columns)) = (a.matrix_shape()?, b.matrix_shape()?);
        let batch = broadcast_shapes(left, right)?;
        let b = b.expand([&batch[..], &columns].concat())?;
        if b.numel() == 0 {
            return b.zeros_like();
        }
        let oriented = |matrix: &Tensor| {
            let matrix = matrix.expand([&batch[..], &square].concat())?;
            if self.transposed { matrix.t() } else { Ok(matrix) }
        };
        if let Some((triangle, unit)) = self.triangle {
            return substitute(&oriented(a)?, &b, (triangle == Triangle::Upper) != self.transposed, unit);
        }
        let factors = oriented(&lu[0])?;
        let order = lu[1].select(-2, usize::from(self.transposed))?.unsqueeze(-1)?.expand(b.shape())?;
        let reordered = |x: &Tensor| x.pick(x.ndim() - 2, &order);
        if self.transposed {
            reordered(&substitute(&factors, &substitute(&factors, &b, false, false)?, true, true)?)
        } else {
            substitute(&factors, &substitute(&factors, &reordered(&b)?, false, true)?, true, false)
        }
    }
}

/// Solves triangular systems with equal batches. A large one is halved, so that most of its work is matrix products.
fn substitute(a: &Tensor, b: &Tensor, upper: bool, unit: bool) -> Result<Tensor> {
    let side = a.square_side()?;
    if side <= Substitute::MAX_SIDE {
        return a.apply(Op::Substitute(Substitute { upper, unit }), &[b], b.shape(), DType::F32);
    }
    let middle = (side / 2).next_multiple_of(Substitute::MAX_SIDE);
    let (top, bottom) = ((0, middle), (middle as isize, side - middle));
    let (first, second) = if upper { (bottom, top) } else { (top, bottom) };
    let rows = |x: &Tensor, (start, len)| x.narrow(-2, start, len);
    let block = |range, (start, len)| rows(a, range)?.narrow(-1, start, len);
    let known = substitute(&block(first, first)?, &rows(b, first)?, upper, unit)?;
    let remaining = (rows(b, second)? - block(second, first)?.matmul(&known))?;
    let rest = substitute(&block(second, second)?, &remaining, upper, unit)?;
    Tensor::cat(&if upper { [rest, known] } else { [known, rest] }, -2)
}
