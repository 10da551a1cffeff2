//! Contests between planted kernels, and the budget under a made-up clock.

use super::*;
use crate::kernels::Argument;
use crate::{Tensor, compile};

const LEN: usize = 64 * 64;

/// A kernel that sets `y[i]` to `result`, after `turns` turns of a loop that changes nothing.
fn planted(turns: u32, result: &str) -> Kernel {
    let source = include_str!("../../../tests/planted.wgsl").replace("$result", result);
    let (buffers, writable, arguments) = (vec![0, 1], vec![false, true], vec![Argument::Fixed(turns)]);
    Kernel { source, buffers, writable, arguments, grid: [64, 1, 1], passes: 1, ..Kernel::default() }
}

/// The winner's number, if the check could tell anything, and how many candidates were rejected.
fn hold(device: &Device, rule: Kernel, others: Vec<(Kernel, f32)>) -> Result<(Option<usize>, u64)> {
    let operand = |buffer| Operand { buffer, dtype: DType::F32, bytes: 4 * LEN, written: buffer == 1 };
    let candidates = (1..).zip(others).map(|(number, (kernel, tolerance))| Candidate { number, kernel, tolerance });
    let mut contest =
        Contest::new(device.build_aside(rule)?, candidates.collect(), vec![operand(0), operand(1)], [].into());
    loop {
        match contest.step(device)? {
            Progress::Going => contest.wait(),
            Progress::Won(number, _) => return Ok((Some(number), contest.rejected)),
            Progress::Void => return Ok((None, contest.rejected)),
        }
        contest.rest();
    }
}

const SLOW: u32 = 50_000;

#[test]
fn a_wrong_candidate_is_rejected_however_fast_it_is() -> Result<()> {
    let wrong = [
        "y[i]",
        "x[i]",
        "x[i] + y[i] * f32(i != 4095u)",
        "abs(x[i]) + y[i]",
        "bitcast<f32>(bitcast<u32>(x[i] + y[i]) ^ u32(i == 77u))",
        "no such WGSL",
    ];
    let candidates = wrong.iter().map(|result| (planted(0, result), 0.0)).collect();
    assert_eq!(hold(&Device::new()?, planted(SLOW, "x[i] + y[i]"), candidates)?, (Some(0), 6));
    Ok(())
}

#[test]
fn a_right_candidate_wins_only_if_it_is_faster_on_either_clock() -> Result<()> {
    for device in [Device::new()?, Device::builder().default_limits(true).build()?] {
        let (slow, fast) = (|| planted(SLOW, "x[i] + y[i]"), || planted(0, "y[i] + x[i]"));
        assert_eq!(hold(&device, slow(), vec![(planted(0, "x[i]"), 0.0), (fast(), 0.0)])?, (Some(2), 1));
        assert_eq!(hold(&device, fast(), vec![(slow(), 0.0)])?, (Some(0), 0));
        assert_eq!(device.stats(), crate::Stats::default());
    }
    Ok(())
}

#[test]
fn a_tolerance_admits_other_rounding_and_no_more() -> Result<()> {
    let candidates = ["x[i] * 1.01", "x[i] * 1.000001"].map(|result| (planted(0, result), 1e-4));
    assert_eq!(hold(&Device::new()?, planted(0, "x[i]"), candidates.into())?.1, 1);
    Ok(())
}

#[test]
fn a_check_that_can_tell_nothing_trusts_nobody() -> Result<()> {
    let device = Device::new()?;
    for result in ["0.0", "y[i]", "bitcast<f32>(bitcast<u32>(x[i]) | 0x7fc00000u)"] {
        assert_eq!(hold(&device, planted(SLOW, result), vec![(planted(0, result), 0.0)])?, (None, 0), "{result}");
    }
    Ok(())
}

#[test]
fn scratch_memory_that_cannot_be_had_is_an_error_and_harms_nothing() -> Result<()> {
    let device = Device::new()?;
    let operand = Operand { buffer: 0, dtype: DType::F32, bytes: usize::MAX >> 8, written: true };
    assert!(scratch::Scratch::new(&device, &[operand]).is_err());
    assert_eq!(Tensor::ones([3], &device)?.to_vec::<f32>()?, [1.0; 3]);
    Ok(())
}

/// Runs a plan with one tunable kernel twice, and returns it.
fn queued(device: &Device, len: usize) -> Result<(Entry, impl Fn() -> Result<Vec<f32>>)> {
    let x = Tensor::rand([len], device)?;
    let work = move || compile(|| x.exp()? * 3.0)?.to_vec::<f32>();
    work()?;
    work()?;
    Ok((device.0.tuner.state.lock().queue.take(true).unwrap(), work))
}

#[test]
fn a_saved_winner_is_in_the_first_plan_of_the_next_device_and_a_stale_one_is_not() -> Result<()> {
    let folder = std::env::temp_dir().join(format!("rushlight-winner-{}", std::process::id()));
    let open = || Device::builder().autotune(true).cache_dir(Some(&folder)).build();
    let device = open()?;
    let (entry, work) = queued(&device, 1 << 18)?;
    let plan = entry.executable.upgrade().unwrap();
    let winner = compiler::lower(&plan.program, &device.0.limits).kernel(entry.action, plan.specialize, 1).unwrap();
    for (source, recalled) in [(stable_hash(&[winner.source.as_bytes()]), true), (7, false)] {
        device.0.tuner.verdicts.save(entry.key, Verdict { candidate: 1, source });
        let next = open()?;
        let x = Tensor::rand([1 << 18], &next)?;
        let (y, profile) = next.profile(|| compile(|| x.exp()? * 3.0))?;
        assert_eq!(profile.kernels()[0].wgsl() == Some(&winner.source), recalled);
        assert_eq!((next.tuning_stats().recalled, y.to_vec::<f32>()?), (u64::from(recalled), work()?));
    }

    // A plan that is in use takes a winner too.
    device
        .0
        .tuner
        .verdicts
        .remember(entry.key, Verdict { candidate: 1, source: stable_hash(&[winner.source.as_bytes()]) });
    assert!(device.contest(&entry).is_none());
    assert_eq!(device.profile(work)?.1.kernels()[0].wgsl(), Some(&*winner.source));
    std::fs::remove_dir_all(folder).unwrap();
    Ok(())
}

#[test]
fn the_budget_is_a_capped_share_and_goes_to_the_costliest_kernel_that_keeps_running() -> Result<()> {
    let device = Device::builder().autotune(true).cache_dir(None).build()?;
    let mut plans = Vec::new();
    let (mut queue, start) = (Queue::default(), Instant::now());
    for len in [1 << 18, 1 << 19, 1 << 20] {
        plans.push(queued(&device, len)?.0.executable.upgrade().unwrap());
        queue.add(&plans[plans.len() - 1], &[], start);
    }
    let at = |seconds| start + Duration::from_secs(seconds);
    let allowance = |queue: &Queue, seconds| queue.allowance(at(seconds)).map(|time| time.as_millis());
    assert_eq!([2, 3, 1000].map(|seconds| allowance(&queue, seconds)), [None, Some(50), Some(100)]);
    queue.spent = Duration::from_secs(1);
    assert_eq!([22, 23].map(|seconds| allowance(&queue, seconds)), [None, Some(50)]);
    queue.spent = Duration::from_secs(60);
    assert_eq!(allowance(&queue, 100_000), None);

    for seconds in 0..3 {
        assert!(queue.take(false).is_none());
        plans[..2].iter().for_each(|plan| _ = plan.runs.fetch_add(1, Relaxed));
        queue.survey(at(seconds));
    }
    let mut next = || {
        plans.iter().position({
            let entry = queue.take(false).map(|entry| entry.executable.as_ptr());
            move |plan| Some(Arc::as_ptr(plan)) == entry
        })
    };
    assert_eq!([next(), next(), next()], [Some(1), Some(0), None]);
    Ok(())
}

#[test]
fn the_disk_cache_stays_bounded_and_keeps_the_newest() {
    let folder = std::env::temp_dir().join(format!("rushlight-bounded-{}", std::process::id()));
    let open = || Verdicts::new(&Device::adapters()[0], Some(&folder));
    let (verdicts, verdict) = (open(), Verdict { candidate: 3, source: u128::MAX });
    (0..200).for_each(|key| verdicts.save(key << 8, verdict));
    assert_eq!([0, 167, 168, 199].map(|key| open().get(key << 8)), [None, None, Some(verdict), Some(verdict)]);
    assert_eq!(std::fs::read_dir(folder.join("tuning")).unwrap().count(), 1);
    std::fs::remove_dir_all(folder).unwrap();
}
