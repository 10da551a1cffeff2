use std::sync::Barrier;
use std::thread;

use super::*;

#[test]
fn eight_threads_write_and_read_the_same_tensors() -> Result<()> {
    const STEPS: usize = 60;
    let device = device();
    let (table, weight) = (Tensor::zeros([8, 32], &device)?, Tensor::ones([32], &device)?.requires_grad_(true)?);
    let work = |own: usize| {
        for step in 1..=STEPS {
            run(own.is_multiple_of(2), || {
                table.select(0, own)?.add_(1)?;
                (&weight * 2.0)?.sum(..)?.backward()?;
                let seen = floats(&table);
                assert_eq!(seen[32 * own..][..32], [step as f32; 32]);
                assert!(seen.chunks(32).all(|row| row.iter().all(|x| *x == row[0])), "a write was torn");
                Ok(())
            })?;
        }
        Ok::<_, Error>(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|own| scope.spawn(move || work(own))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })?;
    assert_eq!((floats(&table), table.version()), (vec![STEPS as f32; 256], 8 * STEPS as u64));
    assert_eq!(floats(&weight.grad().unwrap()), [16.0 * STEPS as f32; 32]);
    Ok(())
}

#[test]
fn unrelated_ops_in_the_middle_of_a_step_cost_it_no_plan() -> Result<()> {
    let device = device();
    let model = mlp([4, 8, 3], &device)?;
    let mut optimizer = AdamW::new(model.parameters(), 0.01)?;
    let (x, labels, turn) = (Tensor::randn([5, 4], &device)?, Tensor::new([0, 1, 2, 0, 1], &device)?, Barrier::new(2));
    let unrelated = |round: usize| {
        for size in 200 * round..200 * (round + 1) {
            run(size % 2 == 0, || Tensor::ones([size + 1], &device)?.exp())?;
        }
        // This is still pending while the step ends.
        compile(|| x.sum(..).inspect(|_| (0..2).for_each(|_| _ = turn.wait())).map(drop))
    };
    let plans = thread::scope(|scope| {
        scope.spawn(|| (0..8).for_each(|round| unrelated((turn.wait(), round).1).unwrap()));
        let step = |_| {
            let mut before = device.stats();
            compile(|| {
                train_step(&model, &mut optimizer, &x, &labels)?;
                (0..2).for_each(|_| _ = turn.wait());
                before = device.stats();
                Ok(())
            })?;
            let plans = device.stats().since(&before).plans_built;
            turn.wait();
            Ok(plans)
        };
        (0..8).map(step).collect::<Result<Vec<_>>>()
    })?;
    assert!(plans[0] == 1 && plans[3..] == [0; 5], "{plans:?}");
    Ok(())
}
