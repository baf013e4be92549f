//! Laziness, donation, fusion, threads and failures.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mlx_spark::*;

use crate::{start, values, vector};

fn address(array: &Array) -> *mut u8 {
    array.tensor().unwrap().data()
}

/// Counts its reads, and fails them if it has no byte to give.
struct Counted(Option<u8>, AtomicUsize);

impl Source for Counted {
    fn read_at(&self, _: usize, destination: &mut [u8]) -> Result<()> {
        self.1.fetch_add(1, Relaxed);
        destination.fill(self.0.ok_or_else(|| error!(Io, "load", "the disk is gone"))?);
        Ok(())
    }
}

fn load(byte: Option<u8>) -> (Array, Arc<Counted>) {
    let source = Arc::new(Counted(byte, AtomicUsize::new(0)));
    (Array::from_source(source.clone(), &[4], Dtype::U8).unwrap(), source)
}

#[test]
fn a_value_is_computed_once_and_only_when_needed_whichever_threads_ask() {
    let _stream = start();
    let (x, source) = load(Some(2));
    let shared = (0..200).fold(x.astype(Dtype::F64).unwrap(), |x, _| (x + 1).contiguous().unwrap());
    assert_eq!(source.1.load(Relaxed), 0);
    std::thread::scope(|scope| {
        for factor in 0..8 {
            let y = &shared * factor;
            scope.spawn(move || assert_eq!(values(&y), [202.0 * f64::from(factor); 4]));
        }
    });
    assert_eq!(source.1.load(Relaxed), 1);
}

#[test]
fn the_interrupt_hook_may_evaluate_the_same_array_or_stop_it_without_loss() {
    thread_local! {
        static PLAN: std::cell::RefCell<Vec<Option<Array>>> = const { std::cell::RefCell::new(Vec::new()) };
    }
    struct Slow;
    impl Source for Slow {
        fn read_at(&self, _: usize, destination: &mut [u8]) -> Result<()> {
            std::thread::sleep(std::time::Duration::from_millis(30));
            destination.fill(1);
            Ok(())
        }
    }
    let _stream = start();
    set_interrupt_hook(|| match PLAN.with_borrow_mut(Vec::pop) {
        Some(Some(array)) => array.eval(),
        Some(None) => bail!(Interrupted, "eval", "stopped"),
        None => Ok(()),
    });
    let slow = || Array::from_source(Arc::new(Slow), &[1], Dtype::U8).unwrap();
    let sum = (0..7).fold(slow(), |sum, _| sum + slow());
    PLAN.set(vec![Some(sum.clone()), None]);
    assert_eq!(sum.eval().unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(values(&sum), [8.0]);
    assert!(PLAN.with_borrow(Vec::is_empty));
}

#[test]
fn a_failure_stays_and_reaches_whatever_depends_on_it() {
    let _stream = start();
    let (x, source) = load(None);
    let y = &x + 1;
    for array in [&y, &y, &x, &(&x * 2)] {
        assert_eq!(array.eval().unwrap_err().to_string(), "[load] the disk is gone");
    }
    assert_eq!(source.1.load(Relaxed), 1);
}

#[test]
fn an_impossible_allocation_is_refused_and_work_goes_on() {
    let _stream = start();
    let column = Array::constant(1, &[1 << 23, 1], Dtype::F32).unwrap();
    let error = (&column * column.transpose(&[1, 0]).unwrap()).eval().unwrap_err();
    assert_eq!((error.kind(), error.op()), (ErrorKind::OutOfMemory, "multiply"));
    assert_eq!(values(&(vector(&[1.0]) + 1)), [2.0]);
}

#[test]
fn an_eager_chain_is_one_kernel_in_its_inputs_buffer() {
    let _stream = start();
    let x = vector(&[1.0, 2.0]);
    let buffer = address(&x);
    let y = {
        let doubled = x * 2;
        &doubled * &doubled + 1
    };
    assert_eq!((address(&y), Stream::current().counters().kernels), (buffer, 1));
    assert_eq!(values(&y), [5.0, 17.0]);
}

#[test]
fn a_chain_longer_and_wider_than_one_program_is_split() {
    let _stream = start();
    let sum = (1..=300).fold(vector(&[0.0]), |sum, i| sum + vector(&[f64::from(i)]) * 2);
    assert_eq!(values(&sum), [90300.0]);
}

#[test]
fn nothing_that_can_still_be_seen_is_overwritten() {
    let _stream = start();
    let x = vector(&[1.0, 2.0]);
    let kept = &x * 10;
    let y = &kept + 1;
    let view = vector(&[3.0, 4.0]).reshape(&[2, 1]).unwrap();
    let pinned = view.tensor().unwrap();
    let z = view + 1;
    assert_eq!((values(&y), values(&z)), (vec![11.0, 21.0], vec![4.0, 5.0]));
    assert_eq!((values(&x), values(&kept)), (vec![1.0, 2.0], vec![10.0, 20.0]));
    assert_eq!(values(&Array::from_tensor(pinned)), [3.0, 4.0]);
}

#[test]
fn pipelined_updates_copy_nothing_and_a_clone_is_a_snapshot() {
    let _stream = start();
    let write = |cache: &Array, at: usize, value: &Array| {
        cache.slice_update(Window::along(&[64], 0, at..at + 1), value).unwrap()
    };
    let (mut cache, mut token) = (Array::constant(0, &[64], Dtype::F64).unwrap(), vector(&[1.0]));
    for step in 0..40 {
        cache = write(&cache, step, &token);
        let seen = cache.slice(Window::along(&[64], 0, 0..step + 1)).unwrap();
        let next = Array::apply(
            Kernel::Reduce { op: ReduceOp::Sum, axes: Axes::from_slice(&[0]), dtype: Dtype::F64 },
            [&seen],
        )
        .unwrap();
        drop(seen);
        async_eval([&next]).unwrap();
        assert_eq!(
            values(&std::mem::replace(&mut token, next)),
            [2f64.powi(step.max(1) as i32 - 1)]
        );
    }
    token.eval().unwrap();
    assert_eq!(Stream::current().counters().copied_bytes, 0);

    let snapshot = cache.clone();
    assert_eq!((values(&write(&cache, 0, &vector(&[9.0])))[0], values(&snapshot)[0]), (9.0, 1.0));
    assert_eq!(Stream::current().counters().copied_bytes, 64 * 8);
}

#[test]
fn a_reshape_copies_only_where_strides_cannot_express_it() {
    let _stream = start();
    let numbers: Vec<f64> = (0..24).map(f64::from).collect();
    let x = Array::from_slice(&numbers, &[2, 3, 4]).unwrap().transpose(&[2, 0, 1]).unwrap();
    let want = values(&x.contiguous().unwrap());
    for (shape, copies) in
        [(&[4, 6][..], false), (&[2, 2, 1, 3, 2], false), (&[8, 3], true), (&[24], true)]
    {
        let y = x.reshape(shape).unwrap();
        assert_eq!((address(&y) != address(&x), values(&y)), (copies, want.clone()), "{shape:?}");
    }
}

#[test]
fn promotion_follows_mlx() {
    use Dtype::*;
    let table = [
        (U8, I8, I16),
        (U32, I8, I64),
        (U64, I64, F32),
        (I64, F16, F16),
        (F16, BF16, F32),
        (F64, C64, C64),
        (Bool, U16, U16),
    ];
    for (a, b, want) in table {
        assert_eq!((a.promote(b), b.promote(a)), (want, want));
    }
    let _stream = start();
    let bytes = Array::constant(1, &[], U8).unwrap();
    assert_eq!(
        [(&bytes + 1).dtype(), (&bytes + 0.5).dtype(), (&bytes / 2).dtype()],
        [U8, F32, F32]
    );
    assert_eq!(
        binary(BinaryOp::Add, &bytes, 256).unwrap_err().to_string(),
        "[add] 256 is out of range for uint8"
    );
}
