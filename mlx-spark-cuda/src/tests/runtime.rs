//! Streams, transfers and memory.

use mlx_spark_array::Dtype::*;
use mlx_spark_array::{
    Array, BinaryOp, Device, ErrorKind, Kernel, ReduceOp, Result, ScatterOp, Stream, async_eval,
    binary, synchronize, with_stream,
};

use super::{PROCESS, on_gpu, random, start, word};

/// Adds random pairs of arrays on random streams, dropping and reading them at random. The simulator
/// runs work as late as it may, so a missing event or an early reuse gives a wrong sum or a fault.
fn shuffle_work(streams: &[Stream], shared: &Array) -> Result<()> {
    let pick = |count: usize| word() as usize % count;
    let mut live: Vec<(Array, u32)> = vec![(shared.clone(), 1); 6];
    for _ in 0..300 {
        let [(a, a_value), (b, b_value)] = [(); 2].map(|()| live[pick(6)].clone());
        let sum = with_stream(streams[pick(streams.len())], || binary(BinaryOp::Add, a, b))?;
        let value = a_value.wrapping_add(b_value);
        live[pick(6)] = (sum.clone(), value);
        match pick(16) {
            0 => assert_eq!(sum.to_vec::<u32>()?, [value; 64]),
            1 => live[pick(6)] = (Array::from_slice(&[7u32; 64], &[64])?, 7),
            _ => async_eval([&sum])?,
        }
    }
    live.iter()
        .try_for_each(|(x, value)| x.to_vec::<u32>().map(|found| assert_eq!(found, [*value; 64])))
}

#[test]
fn streams_and_threads_never_reuse_memory_early() -> Result<()> {
    let (_shared, _) = (PROCESS.read(), start());
    let streams = [Device::Gpu, Device::Gpu, Device::Gpu, Device::Cpu]
        .map(|device| Stream::new(device).unwrap());
    let ones = with_stream(Device::Gpu, || Array::constant(1, &[64], U32)?.contiguous())?;
    shuffle_work(&streams, &ones)?;
    std::thread::scope(|scope| {
        let threads = [(); 3].map(|()| scope.spawn(|| shuffle_work(&streams, &ones)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn transfers_of_many_chunks_keep_every_byte() -> Result<()> {
    let (_shared, _) = (PROCESS.read(), start());
    let words: Vec<u32> = (0..3_300_001).collect();
    let moved = Array::from_slice(&words, &[words.len()])?.tensor_on(Device::Gpu)?;
    assert_eq!(moved.device(), Device::Gpu);
    assert!(Array::from_tensor(moved).to_vec::<u32>()? == words);
    Ok(())
}

/// Work that uses staging, scratch in several passes, and a check.
fn step(indices: &Array) -> Result<i32> {
    let updates = Array::from_slice(&[1; 1100], &[1100])?;
    let counts = on_gpu(
        Kernel::Scatter { op: ScatterOp::Add, axis: 0 },
        &[&Array::constant(0, &[50], I32)?, &updates, indices],
    )?;
    on_gpu(Kernel::Reduce { op: ReduceOp::Sum, axes: [0][..].into(), dtype: I32 }, &[&counts])?
        .item()
}

#[test]
fn work_carries_on_after_running_out_of_memory_at_any_point() -> Result<()> {
    let (_alone, gpu) = (PROCESS.write(), start());
    let (budget, indices) = (gpu.memory.budget(), random(&[1100], I32));
    let indices = Array::from_tensor(indices.tensor_on(Device::Gpu)?);
    let unlimited = budget.limit();
    let mut refusals = 0;
    for room in (0..).step_by(2048) {
        // A request that cannot be met empties every cache, so that `room` is all there is.
        assert!(budget.check(usize::MAX / 2).is_err());
        let before = gpu.memory.statistics().active;
        budget.set_limit(budget.held() + room);
        let outcome = step(&indices);
        budget.set_limit(unlimited);
        assert_eq!(gpu.memory.statistics().active, before);
        let Err(error) = outcome else { break };
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(
            error.message().contains("needed") && error.message().contains("available"),
            "{error}"
        );
        refusals += 1;
    }
    assert!(refusals > 5);
    assert_eq!(step(&indices)?, 1100);
    Ok(())
}

#[test]
fn ten_thousand_steps_hold_no_more_memory_than_the_first_hundred() -> Result<()> {
    let (_alone, gpu) = (PROCESS.write(), start());
    let _on_gpu = Device::Gpu.default_stream().enter();
    let (mut total, mut held) = (Array::from_slice(&[0u32; 4], &[4])?, 0);
    for step in 1..=10_000 {
        let picked = Array::apply(
            Kernel::Gather { axis: 0 },
            [&total, &Array::from_slice(&[1, 2, 3, 0], &[4])?],
        )?;
        total = binary(BinaryOp::Add, picked, 1)?;
        total.eval()?;
        if step == 100 {
            held = gpu.memory.budget().held() + gpu.pinned.budget().held();
        }
    }
    synchronize(Stream::current())?;
    assert_eq!(total.to_vec::<u32>()?, [10_000; 4]);
    assert!(gpu.memory.budget().held() + gpu.pinned.budget().held() <= held);
    Ok(())
}
