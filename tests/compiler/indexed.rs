//! A write by indices costs what it writes, and works in place only where nothing needs the old value.

use rushlight::prelude::*;

use crate::common::*;

const ROWS: usize = 200_000;

type Write = fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>;

fn spread(rows: &Tensor) -> Result<Tensor> {
    rows.unsqueeze(1)?.expand([4, 8])
}

/// Each takes a target, four rows and their values. With it is what the row that is named twice holds afterwards.
const WRITES: [(&str, Write, f32); 8] = [
    ("index_put_", |x, rows, values| x.index_put_([rows], values), 3.0),
    ("index_put_add_", |x, rows, values| x.index_put_add_([rows], values), 5.0),
    ("index_copy_", |x, rows, values| x.index_copy_(0, rows, values), 3.0),
    ("index_add_", |x, rows, values| x.index_add_(0, rows, values), 5.0),
    ("index_fill_", |x, rows, _| x.index_fill_(0, rows, 7.0), 7.0),
    ("scatter_", |x, rows, values| x.scatter_(0, &spread(rows)?, values), 3.0),
    ("scatter_add_", |x, rows, values| x.scatter_add_(0, &spread(rows)?, values), 5.0),
    ("scatter_reduce_", |x, rows, values| x.scatter_reduce_(0, &spread(rows)?, values, Combine::Mean), 5.0 / 3.0),
];

fn rows_and_values(dtype: DType, device: &Device) -> Result<(Tensor, Tensor)> {
    let values = Tensor::arange(1..5, device)?.to_dtype(dtype)?.unsqueeze(1)?.repeat([1, 8])?;
    Ok((Tensor::new([77, 5, 77, ROWS as i64 - 1], device)?, values))
}

#[track_caller]
fn assert_cheap(name: &str, device: &Device, work: impl FnOnce() -> Result<()>) {
    let ((), cost) = counted(device, work);
    assert!(cost.bytes_read + cost.bytes_written < 20_000, "{name}: {cost:?}");
}

#[test]
fn four_rows_cost_four_rows() -> Result<()> {
    type Target = fn(&Device) -> Result<Tensor>;
    let targets: [(&str, Target); 4] = [
        ("a tensor", |device| Tensor::ones([ROWS, 8], device)),
        ("halves", |device| Tensor::ones([ROWS, 8], (device, DType::F16))),
        ("a view", |device| Tensor::ones([9, ROWS + 1], device)?.slice(s![1.., 1..])?.t()),
        ("a parameter", |device| {
            let weight = Embedding::new(ROWS, 8, device)?.weight.detach();
            weight.fill_(1.0)
        }),
    ];
    let device = device();
    for (kind, target) in targets {
        for (number, (name, write, twice)) in WRITES.into_iter().enumerate() {
            let x = target(&device)?;
            let (rows, values) = rows_and_values(x.dtype(), &device)?;
            let compiled = (number + kind.len()) % 2 == 0;
            assert_cheap(&format!("{name} on {kind}"), &device, || {
                run(compiled, || write(&x, &rows, &values)).map(drop)
            });
            assert_close(&x.slice(s![76..79, 3])?, &Tensor::new([1.0, twice, 1.0], &device)?, 1e-3);
        }
    }
    Ok(())
}

#[test]
fn a_sparse_gradient_is_added_to_an_existing_one_where_it_lands() -> Result<()> {
    let device = device();
    let (table, (rows, _)) = (leaf([ROWS, 8], &device), rows_and_values(DType::F32, &device)?);
    let backward = || rows.embedding(&table)?.sum(..)?.backward();
    backward()?;
    assert_cheap("eager", &device, backward);
    assert_cheap("compiled", &device, || compile(backward));
    let gradient = table.grad().unwrap();
    assert_eq!(
        (floats(&gradient.slice(s![76..79, 0])?), floats(&gradient.sum(..)?)),
        (vec![0.0, 6.0, 0.0], vec![96.0])
    );
    Ok(())
}

#[test]
fn the_old_value_survives_for_whatever_still_reads_it() {
    let device = device();
    in_both_modes(|| {
        let x = Tensor::arange(0.0..5000.0, &device)?;
        let (rows, before) = (Tensor::new([1, 0, 4999], &device)?, x.copy()?);
        let doubled = (&x * 2.0)?;
        x.index_put_([&rows], &x.narrow(0, 0, 3)?)?;
        x.index_add_(0, &rows, &x.index_select(0, &rows.flip([0])?)?)?;
        let ends = |x: &Tensor| Ok::<_, Error>(floats(&x.index_select(0, &rows)?));
        assert_eq!(
            [ends(&x)?, ends(&before)?, ends(&doubled)?],
            [[2.0, 2.0, 2.0], [1.0, 0.0, 4999.0], [2.0, 0.0, 9998.0]]
        );
        Ok(())
    });
}

#[test]
fn a_bad_index_leaves_a_parameter_as_it_was() -> Result<()> {
    let device = device();
    let weight = Embedding::new(5000, 8, &device)?.weight.detach();
    let (before, (rows, values)) = (floats(&weight), rows_and_values(DType::F32, &device)?);
    for (name, write, _) in WRITES {
        write(&weight, &rows, &values)?;
        assert!(matches!(device.synchronize(), Err(Error::IndexOutOfRange { .. })), "{name}");
        assert!(floats(&weight) == before, "{name}");
    }
    Ok(())
}

#[test]
fn sums_at_random_places_agree_with_a_loop_and_repeat_their_bits() -> Result<()> {
    let device = device();
    for case in 0..6 {
        let [rows, count, width] = [[9.0, 5e4], [3.0, 4e4], [1.0, 5.0]].map(|[least, most]: [f64; 2]| {
            let share = Tensor::rand([], &device).unwrap().item::<f64>().unwrap();
            (least * (most / least).powf(share)) as usize
        });
        // Cubes crowd towards the first rows, which makes runs of every length.
        let index = (Tensor::rand([count], &device)?.pow(3)? * rows as f64)?.to_dtype(DType::I32)?;
        let (x, source) = (Tensor::randn([rows, width], &device)?, Tensor::randn([count, width], &device)?);
        let (mut want, addends) = (x.to_vec::<f64>()?, source.to_vec::<f64>()?);
        for (place, row) in index.to_vec::<usize>()?.into_iter().enumerate() {
            (0..width).for_each(|column| want[row * width + column] += addends[place * width + column]);
        }
        let sum = || run(case % 2 == 0, || x.index_add(0, &index, &source));
        assert_close(&sum()?, &Tensor::from_slice(&want, [rows, width], &device)?, 1e-3);
        assert_eq!(floats(&sum()?), floats(&sum()?));
    }
    Ok(())
}
