use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mlx_spark_cpu::parallel::{for_each, for_ranges};

fn covers_once(len: usize, grain: usize) -> bool {
    let visits: Vec<_> = (0..len).map(|_| AtomicUsize::new(0)).collect();
    for_ranges(len, grain, &|range| {
        assert_eq!(range.start % grain, 0);
        for count in &visits[range] {
            count.fetch_add(1, Relaxed);
        }
    });
    visits.iter().all(|count| count.load(Relaxed) == 1)
}

#[test]
fn several_threads_run_loops_at_once() {
    std::thread::scope(|scope| {
        for grain in [1, 7, 64] {
            scope.spawn(move || assert!((0..600).all(|len| covers_once(len, grain))));
        }
    });
}

#[test]
fn loops_nest() {
    for_each(20, &|_| assert!(covers_once(100, 3)));
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_survives() {
    assert!(std::panic::catch_unwind(|| for_each(100, &|task| assert_ne!(task, 57))).is_err());
    assert!(covers_once(1000, 1));
}

#[test]
fn a_forked_child_runs_loops() {
    assert!(covers_once(1000, 1));
    // SAFETY: the child runs one loop and exits without returning into the test harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            libc::_exit(i32::from(!covers_once(1000, 1)));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}
