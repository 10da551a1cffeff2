//! Contests between planted kernels, and the budget under a made-up clock.

use super::contest::Candidate;
use super::scratch::ScratchBuffer;
use super::*;
use crate::dtype::DType;
use crate::graph::Size;
use crate::kernels::{Argument, Code, Options};
use crate::{Tensor, compile};

const LEN: usize = 64 * 64;

/// A kernel that sets `y[i]` to `result`, after `turns` turns of a loop that changes nothing.
fn planted(turns: u32, result: &str) -> Kernel {
    let source = include_str!("../../../tests/planted.wgsl").replace("$result", result);
    let code = Code::new(&source, vec![false, true], [64, 1, 1].map(Size::from), Size::ZERO);
    Kernel::of_shader("planted", code, vec![0, 1], vec![Argument::constant(turns)])
}

/// The winner's number, if the check could tell anything, and how many candidates were rejected.
fn hold(device: &Device, rule: Kernel, others: Vec<Kernel>) -> Result<(Option<usize>, u64)> {
    let buffer = |id| ScratchBuffer { id, dtype: DType::F32, bytes: 4 * LEN, written: id == 1 };
    let candidate = |(number, kernel)| Ok(Candidate { number, instance: device.build_aside(kernel)? });
    let candidates = (1..).zip(others).map(candidate).collect::<Result<_>>()?;
    let mut contest =
        Contest::new(device.build_aside(rule)?, candidates, vec![buffer(0), buffer(1)], [].into(), Duration::MAX);
    loop {
        match contest.step(device)? {
            ContestStatus::Going => contest.wait(),
            ContestStatus::Won(winner) => return Ok((Some(winner.number), contest.rejected)),
            ContestStatus::Void => return Ok((None, contest.rejected)),
        }
        if !contest.needs_scratch() {
            contest.release_memory();
        }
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
    ];
    let candidates = wrong.iter().map(|result| planted(0, result)).collect();
    assert_eq!(hold(&Device::new()?, planted(SLOW, "x[i] + y[i]"), candidates)?, (Some(0), 5));
    assert!(Device::new()?.build_aside(planted(0, "no such WGSL")).is_err());
    Ok(())
}

#[test]
fn a_right_candidate_wins_only_if_it_is_faster_on_either_clock() -> Result<()> {
    for device in [Device::new()?, Device::builder().default_limits(true).build()?] {
        let (slow, fast) = (|| planted(SLOW, "x[i] + y[i]"), || planted(0, "y[i] + x[i]"));
        assert_eq!(hold(&device, slow(), vec![planted(0, "x[i]"), fast()])?, (Some(2), 1));
        assert_eq!(hold(&device, fast(), vec![slow()])?, (Some(0), 0));
        assert_eq!(device.stats(), crate::Stats::default());
    }
    Ok(())
}

#[test]
fn a_check_that_can_tell_nothing_trusts_nobody() -> Result<()> {
    let device = Device::new()?;
    for result in ["0.0", "y[i]", "bitcast<f32>(bitcast<u32>(x[i]) | 0x7fc00000u)"] {
        assert_eq!(hold(&device, planted(SLOW, result), vec![planted(0, result)])?, (None, 0), "{result}");
    }
    Ok(())
}

#[test]
fn scratch_memory_that_cannot_be_had_is_an_error_and_harms_nothing() -> Result<()> {
    let device = Device::new()?;
    let buffer = ScratchBuffer { id: 0, dtype: DType::F32, bytes: usize::MAX >> 8, written: true };
    assert!(scratch::Scratch::new(&device, &[buffer]).is_err());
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
    let (plan, choice) = (entry.plan.upgrade().unwrap(), entry.choice.upgrade().unwrap());
    let options = Options { limits: device.0.limits, specialize: true, candidate: 1 };
    let (winner, verdicts) =
        (plan.lowered(&device.0.limits).kernel(entry.launch, &options), &device.0.planner.verdicts);
    let key = verdicts.key(&choice.rule.kernel, Size::sample);
    for (verdict, recalled) in [(Verdict::new(1, &winner), true), (Verdict { candidate: 1, source: 7 }, false)] {
        verdicts.save(key, verdict);
        let next = open()?;
        let x = Tensor::rand([1 << 18], &next)?;
        let (y, profile) = next.profile(|| compile(|| x.exp()? * 3.0))?;
        assert_eq!(profile.kernels()[0].wgsl() == Some(&winner.source()), recalled);
        assert_eq!((next.tuning_stats().recalled, y.to_vec::<f32>()?), (u64::from(recalled), work()?));
    }

    // A plan that is in use takes a winner too.
    verdicts.remember(key, Verdict::new(1, &winner));
    let mut job = device.start_job(entry);
    assert!(device.step(&mut job, None) && job.is_none());
    assert_eq!(device.profile(work)?.1.kernels()[0].wgsl(), Some(&*winner.source()));
    std::fs::remove_dir_all(folder).unwrap();
    Ok(())
}

#[test]
fn a_winner_at_one_size_serves_the_others_of_its_plan() -> Result<()> {
    let device = Device::builder().autotune(true).cache_dir(None).build()?;
    let _ = queued(&device, 1 << 18)?;
    let (entry, _) = queued(&device, 300_000)?;
    let (plan, choice) = (entry.plan.upgrade().unwrap(), entry.choice.upgrade().unwrap());
    let options = Options { limits: device.0.limits, specialize: true, candidate: 2 };
    let verdicts = &device.0.planner.verdicts;
    let winner = crate::graph::trace(&entry.values, || plan.lowered(&device.0.limits).kernel(0, &options)).result;
    let rule = choice.rule.at(&entry.values, device.backend()).unwrap();
    verdicts.remember(verdicts.key(rule.kernel(), |size| rule.values.get(size)), Verdict::new(2, &winner));
    assert!(device.step(&mut device.start_job(entry), None));

    let x = Tensor::zeros([310_001], &device)?;
    let (y, profile) = device.profile(|| compile(|| x.exp()? * 3.0))?;
    assert!(profile.kernels()[0].wgsl() == Some(&winner.source()) && y.to_vec::<f32>()? == vec![3.0; 310_001]);
    Ok(())
}

#[test]
fn a_slice_without_time_runs_one_kernel_and_leaves_compiling_to_another_thread() -> Result<()> {
    let device = Device::builder().autotune(true).cache_dir(None).build()?;
    let (entry, _) = queued(&device, 1 << 18)?;
    let choice = entry.choice.upgrade().unwrap();
    device.0.tuner.state.lock().job = device.start_job(entry);
    let mut slices_with_work = 0;
    while choice.winner.get().is_none() {
        let before = device.tuning_stats();
        device.run_slice(Some(Duration::ZERO));
        let after = device.tuning_stats();
        // The second submit reads timestamps. The other thread's pipelines are counted when it has ended.
        assert!(after.submits - before.submits <= 2);
        assert!(after.submits == before.submits || after.pipelines_compiled == before.pipelines_compiled);
        slices_with_work += u64::from(after.submits > before.submits);
    }
    // Each of two candidates takes four runs for its checks, and two for each of at least two rounds.
    assert!(slices_with_work >= 16 && device.tuning_stats().tuned == 1, "{slices_with_work}");
    Ok(())
}

#[test]
fn the_budget_is_a_capped_share_and_goes_to_the_costliest_kernel_that_keeps_running() -> Result<()> {
    let device = Device::builder().autotune(true).cache_dir(None).build()?;
    let (mut queue, mut choices, start) = (Queue::default(), Vec::new(), Instant::now());
    for len in [1 << 18, 1 << 19, 1 << 20] {
        let (entry, _) = queued(&device, len)?;
        choices.push(entry.choice.upgrade().unwrap());
        queue.add(entry, start);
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
        choices[..2].iter().for_each(|choice| _ = choice.runs.fetch_add(1, Relaxed));
        queue.survey(at(seconds));
    }
    let mut next = || {
        let entry = queue.take(false)?;
        choices.iter().position(|choice| Arc::as_ptr(choice) == entry.choice.as_ptr())
    };
    assert_eq!([next(), next(), next()], [Some(1), Some(0), None]);
    Ok(())
}

#[test]
fn the_disk_cache_stays_bounded_and_keeps_the_newest() {
    let folder = std::env::temp_dir().join(format!("rushlight-bounded-{}", std::process::id()));
    let open = || Verdicts::new(true, &Device::adapters()[0], Some(&folder));
    let (verdicts, verdict) = (open(), Verdict { candidate: 3, source: u128::MAX });
    (0..200).for_each(|key| verdicts.save(key << 8, verdict));
    assert_eq!([0, 167, 168, 199].map(|key| open().get(key << 8)), [None, None, Some(verdict), Some(verdict)]);
    assert_eq!(std::fs::read_dir(folder.join("tuning")).unwrap().count(), 1);
    std::fs::remove_dir_all(folder).unwrap();
}
