//! Decompositions and sparse matrices.

use rushlight::SparseCoo;
use rushlight::prelude::*;

use super::{Call, Value, all, unknown};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let a = || call.tensor(0, "A");
    let b = || call.tensor(1, "B");
    let sparse = || call.get::<SparseCoo>(0, "input");
    let side = || call.keyword("left", true).map(|left| if left { Side::Left } else { Side::Right });
    let triangle = || call.keyword("upper", false).map(|upper| if upper { Triangle::Upper } else { Triangle::Lower });
    all([match call.op {
        "svd" => {
            let basis = if call.or(1, "full_matrices", true)? { Basis::Full } else { Basis::Reduced };
            return all(<[_; 3]>::from(a()?.svd_with(basis)?));
        }
        "svdvals" => a()?.svdvals()?,
        "eigh" => return all(<[_; 2]>::from(a()?.eigh_with(uplo(call)?)?)),
        "eigvalsh" => a()?.eigvalsh_with(uplo(call)?)?,
        "qr" => {
            let basis = match call.or(1, "mode", String::from("reduced"))?.as_str() {
                "reduced" => Basis::Reduced,
                "complete" => Basis::Full,
                other => return Err(unknown("mode", other)),
            };
            return all(<[_; 2]>::from(a()?.qr_with(basis)?));
        }
        "cholesky" => a()?.cholesky_with(triangle()?)?,
        "solve" => a()?.solve_with(&b()?, side()?)?,
        "solve_triangular" => {
            let form =
                TriangularOptions::new(triangle()?).side(side()?).unitriangular(call.keyword("unitriangular", false)?);
            a()?.solve_triangular(&b()?, form)?
        }
        "matrix_exp" => a()?.matrix_exp()?,
        "pinv" | "pinverse" => {
            let a = || if call.keyword("hermitian", false)? { a()?.tril(0)? + a()?.tril(-1)?.t() } else { a() };
            match call.optional(1, "rcond")?.or(call.optional(usize::MAX, "rtol")?) {
                Some(rtol) => a()?.pinv_with(rtol)?,
                None => a()?.pinv()?,
            }
        }
        "lstsq" => {
            call.keyword("driver", String::new())?;
            call.optional(2, "rcond")?.map_or_else(|| a()?.lstsq(&b()?), |rtol| a()?.lstsq_with(&b()?, rtol))?
        }
        "inv" | "inverse" => a()?.inv()?,
        "det" => a()?.det()?,
        "slogdet" => return all(<[_; 2]>::from(a()?.slogdet()?)),
        "sparse_coo_tensor" => {
            let (indices, values) = (call.tensor(0, "indices")?, call.tensor(1, "values")?);
            return Ok(Some(vec![Value::Sparse(SparseCoo::new(
                &indices,
                &values,
                call.get::<Vec<usize>>(2, "size")?,
            )?)]));
        }
        "coalesce" => return Ok(Some(vec![Value::Sparse(sparse()?.coalesce()?)])),
        "indices" => sparse()?.indices()?,
        "values" => sparse()?.values().clone(),
        "to_dense" => sparse()?.to_dense()?,
        "sparse_mm" => sparse()?.matmul(&call.tensor(1, "mat2")?)?,
        _ => return Ok(None),
    }])
}

fn uplo(call: &Call<'_>) -> Result<Triangle> {
    match call.or(1, "UPLO", String::from("L"))?.as_str() {
        "L" => Ok(Triangle::Lower),
        "U" => Ok(Triangle::Upper),
        other => Err(unknown("triangle", other)),
    }
}
