//! Checks a sample of values on an adapter that runs kernels, with its limits lowered to each platform's.

use gpu_check::{cases, families};
use rushlight::Platform;
use rushlight::prelude::*;
use rushlight_conformance::{Kernels, failure};

use crate::tally::{Tally, share_out};
use crate::validate::UNFINISHED;
use crate::{Arguments, deep_courses, is_sampled};

pub fn run(arguments: &Arguments, tally: &Tally) -> Result<()> {
    let open = || Device::builder().autotune(false).cache_dir(None);
    let (cases, courses, unposed) = (cases::all(), deep_courses(arguments.quick), open().build()?);
    println!("adapter: {}", unposed.info());
    let plain: Vec<Vec<f32>> = courses.iter().map(|course| course.plain_losses(&unposed)).collect::<Result<_>>()?;
    // A quick run checks each family and each course on one platform, and a full run on three.
    let turns = if arguments.quick { Platform::ALL.len() } else { 3 };

    share_out(Platform::ALL, |platforms| {
        for &platform in platforms {
            let device = &open().platform(platform).build()?;
            let unfinished =
                std::fs::read_to_string(arguments.folder(platform).join(UNFINISHED)).map_err(Error::other)?;
            for (number, case) in cases.iter().enumerate() {
                let every = if arguments.quick { 360 } else { 18 };
                if is_sampled(number, every, platform) || unfinished.lines().any(|name| name == case.name) {
                    let failure = pollster::block_on(failure(case, device, Kernels::Chosen));
                    tally.record(platform, failure.map_or(Ok(()), |failure| Err(Error::other(failure))));
                }
            }
            for (number, family) in families::ALL.iter().enumerate() {
                for variant in family.variants(device).into_iter().filter(|_| is_sampled(number, turns, platform)) {
                    tally.record(format_args!("{platform}: {}, {variant}", family.name), family.check(variant, device));
                }
            }
            for (number, (course, plain)) in courses.iter().zip(&plain).enumerate() {
                for compiled in [false, true].into_iter().filter(|_| is_sampled(number, turns, platform)) {
                    let outcome = course.check(device, compiled, plain).map(drop);
                    tally.record(format_args!("{platform}: {course}, compiled: {compiled}"), outcome);
                }
            }
        }
        Ok(())
    })
}
