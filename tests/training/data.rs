//! The data loader.

use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};

use rushlight::data::Dataset;
use rushlight::prelude::*;

use crate::common::*;

/// Each sample is its own index, and is what the function makes of it.
struct Numbers<F>(usize, F);

impl<F: Fn(usize) -> Result<()> + Send + Sync + 'static> Dataset for Numbers<F> {
    type Item = usize;

    fn len(&self) -> usize {
        self.0
    }

    fn get_item(&self, index: usize) -> Result<usize> {
        (self.1)(index).map(|()| index)
    }
}

fn epoch<D: Dataset<Item = usize>>(loader: &mut DataLoader<D>) -> Vec<Vec<usize>> {
    loader.into_iter().map(|batch| batch.unwrap().to_vec().unwrap()).collect()
}

#[test]
fn batches_come_in_order_with_or_without_the_last() -> Result<()> {
    let mut loader = DataLoader::new(Vec::from_iter(0..5usize), 2, &device())?;
    assert_eq!((loader.len(), epoch(&mut loader)), (3, vec![vec![0, 1], vec![2, 3], vec![4]]));
    assert_eq!(epoch(&mut loader.drop_last(true)), [[0, 1], [2, 3]]);
    assert!(epoch(&mut DataLoader::new(Vec::new(), 2, &device())?).is_empty());
    assert!(refusal(DataLoader::new(vec![1], 0, &device())).contains("at least 1"));
    Ok(())
}

#[test]
fn the_order_depends_on_the_seed_and_the_epoch_alone() -> Result<()> {
    let device = device();
    let shuffled = |seed| DataLoader::new(Vec::from_iter(0..50usize), 8, &device).map(|loader| loader.shuffle(seed));
    let mut loader = shuffled(1)?;
    let (first, second) = (epoch(&mut loader), epoch(&mut loader));
    assert!(first != second && first == epoch(&mut shuffled(1)?) && first != epoch(&mut shuffled(2)?));
    loader.set_epoch(1);
    assert_eq!(epoch(&mut loader), second);
    let mut all = first.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..50));
    Ok(())
}

#[test]
fn every_order_is_about_as_likely() -> Result<()> {
    let mut loader = DataLoader::new(vec![0usize, 1, 2], 3, &device())?.shuffle(0);
    let mut counts = std::collections::HashMap::new();
    (0..600).for_each(|_| *counts.entry(epoch(&mut loader)).or_insert(0) += 1);
    assert!(counts.len() == 6 && counts.values().all(|count| (65..=135).contains(count)), "{counts:?}");
    Ok(())
}

#[test]
fn tensors_and_tuples_are_batched() -> Result<()> {
    let device = device();
    let (x, y) = (Tensor::arange(0.0..12.0, &device)?.view([6, 2])?, Tensor::arange(0..6, &device)?);
    for batch in &mut DataLoader::new((x.clone(), y.clone()), 4, &device)?.shuffle(3) {
        let (x, y) = batch?;
        assert_eq!(floats(&x.select(1, 0)?), floats(&(y * 2)?));
    }
    let samples = vec![(x.select(0, 5)?, [[1u8, 2]], true); 3];
    let (tensors, arrays, flags) = DataLoader::new(samples, 3, &device)?.epoch().next().unwrap()?;
    assert_eq!((tensors.shape(), arrays.shape(), flags.dtype()), (&[3, 2][..], &[3, 1, 2][..], DType::Bool));
    assert!(
        refusal(DataLoader::new((x, y.narrow(0, 0, 5)?), 2, &device)?.epoch().next().unwrap())
            .contains("[6, 5] samples")
    );
    assert!(
        refusal(DataLoader::new(vec![vec![1], vec![1, 2]], 2, &device)?.epoch().next().unwrap()).contains("ragged")
    );
    Ok(())
}

#[test]
fn an_error_or_a_panic_in_a_sample_reaches_the_caller() -> Result<()> {
    let fetch = |index| match index {
        3 => Err(Error::other("sample 3 is unreadable")),
        6 => panic!("sample 6 exploded"),
        _ => Ok(()),
    };
    let batches = DataLoader::new(Numbers(10, fetch), 2, &device())?.epoch();
    let outcomes: Vec<String> =
        batches.map(|batch| batch.map_or_else(|error| error.to_string(), |batch| batch.to_string())).collect();
    let panicked = "the data loader's thread stopped: the dataset panicked: sample 6 exploded";
    assert_eq!(outcomes, ["tensor([0, 1])", "sample 3 is unreadable", "tensor([4, 5])", panicked]);
    Ok(())
}

#[test]
fn the_next_batch_is_prepared_unasked_and_no_more() -> Result<()> {
    let (sender, fetched) = channel();
    let sender: Mutex<Sender<usize>> = Mutex::new(sender);
    let mut loader = DataLoader::new(
        Numbers(100, move |index| sender.lock().unwrap().send(index).map_err(Error::other)),
        1,
        &device(),
    )?;
    let mut batches = loader.epoch();
    batches.next().unwrap()?;
    assert_eq!((fetched.recv(), fetched.recv()), (Ok(0), Ok(1)));
    drop(batches);
    assert_eq!(fetched.try_iter().count(), 0);
    Ok(())
}

#[test]
fn a_random_split_shares_out_every_sample_once_with_its_fields_together() -> Result<()> {
    let device = device();
    let x = Tensor::arange(0..10, &device)?;
    let dataset = (x.clone(), (&x * 2)?, (&x * 3)?);
    let parts = random_split(dataset.clone(), [7, 0, 3], 5)?;
    let mut seen = Vec::new();
    for part in &parts {
        for batch in &mut DataLoader::new(part.clone(), 4, &device)? {
            let (once, twice, thrice) = batch?;
            assert_eq!((&once + twice)?.to_vec::<i32>()?, thrice.to_vec::<i32>()?);
            seen.extend(once.to_vec::<usize>()?);
        }
    }
    assert_eq!(seen, [parts[0].indices(), parts[2].indices()].concat());
    assert_eq!(random_split(dataset.clone(), [10], 5)?[0].indices(), seen);
    assert_ne!(random_split(dataset.clone(), [10], 6)?[0].indices(), seen);
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..10));
    assert!(refusal(random_split(dataset.clone(), [7, 4], 5)).contains("[7, 4]"));
    assert!(refusal(rushlight::data::Subset::new(dataset, [3, 10])).contains("no sample 10"));
    Ok(())
}

#[test]
fn a_samples_random_numbers_follow_from_the_seed_the_epoch_and_its_index() -> Result<()> {
    struct Noise(Device);
    impl Dataset for Noise {
        type Item = Tensor;

        fn len(&self) -> usize {
            6
        }

        fn get_item(&self, _: usize) -> Result<Tensor> {
            Tensor::rand([], &self.0)
        }
    }
    let device = device();
    let numbers = |seed, epoch, batch_size| {
        device.manual_seed(seed);
        let mut loader = DataLoader::new((Noise(device.clone()), Noise(device.clone())), batch_size, &device)?;
        loader.set_epoch(epoch);
        let mut all = Vec::new();
        for batch in &mut loader {
            let (left, right) = batch?;
            all.extend(floats(&Tensor::stack([left, right], 1)?));
            drop(Tensor::rand([], &device)?);
        }
        assert_eq!(device.generator().state().draws, loader.len() as u64);
        Ok::<_, Error>(all)
    };
    assert_eq!(numbers(1, 0, 2)?, numbers(1, 0, 5)?);
    let all = [numbers(1, 0, 2)?, numbers(1, 1, 2)?, numbers(2, 0, 2)?].concat();
    assert_eq!(std::collections::HashSet::<u32>::from_iter(all.into_iter().map(f32::to_bits)).len(), 36);
    Ok(())
}

#[test]
fn a_dataset_runs_under_the_settings_that_its_epoch_began_with() -> Result<()> {
    let device = device();
    let (x, (sender, seen)) = (leaf([2, 2], &device), channel());
    let look = move |_| {
        let product = x.matmul(&x)?;
        sender.send((product.dtype(), product.requires_grad())).map_err(Error::other)
    };
    let mut loader = DataLoader::new(Numbers(2, look), 1, &device)?;
    let batches = no_grad(|| autocast(DType::BF16, || Ok(loader.epoch())))?;
    assert_eq!(batches.collect::<Result<Vec<_>>>()?.len(), 2);
    assert_eq!(Vec::from_iter(seen.try_iter()), [(DType::BF16, false); 2]);
    epoch(&mut loader);
    assert_eq!(Vec::from_iter(seen.try_iter()), [(DType::F32, true); 2]);
    Ok(())
}
