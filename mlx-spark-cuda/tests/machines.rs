//! The backend on differently equipped machines, each presented by the simulator to a process of its
//! own: `cargo xtask sim -- cargo test -p mlx-spark-cuda --test machines`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use mlx_spark_array::{
    Array, AxisRange, BinaryOp, Device, Dtype, Error, ErrorKind, Kernel, Result, ScatterOp, Spec,
    Tensor, Window, binary,
};

const MIB: usize = 1 << 20;
/// Set in a child, to the folder of the real NVRTC.
const CHILD: &str = "MLX_SPARK_TEST_NVRTC";

fn folder_with(library: &str) -> PathBuf {
    let path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    env::split_paths(&path)
        .find(|folder| folder.join(library).exists())
        .expect("run this under `cargo xtask sim`")
}

/// Runs the current test again in a process with these variables, where it runs `test`.
fn on_machine(variables: &[(&str, OsString)], test: impl FnOnce() -> Result<()>) -> Result<()> {
    if env::var_os(CHILD).is_some() {
        mlx_spark_cpu::install();
        mlx_spark_cuda::install();
        Device::Gpu.set_default()?;
        return test();
    }
    let output = Command::new(env::current_exe().unwrap())
        .args([
            "--exact",
            std::thread::current().name().expect("the harness names a test's thread"),
        ])
        .env(CHILD, folder_with("libnvrtc.so.13"))
        .envs(variables.iter().cloned())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    Ok(())
}

fn device(name: &str, memory: usize) -> [(&'static str, OsString); 2] {
    [("MLX_SPARK_SIM_DEVICE", name.into()), ("MLX_SPARK_SIM_MEMORY", memory.to_string().into())]
}

fn small_sum() -> Result<()> {
    let sum = binary(BinaryOp::Add, Array::from_slice(&[1, 2], &[2])?, 5)?;
    assert_eq!(sum.to_vec::<i32>()?, [6, 7]);
    Ok(())
}

/// Bytes on the GPU that nothing has written.
fn reserve(bytes: usize) -> Result<Array> {
    let buffer = Device::Gpu.backend()?.allocate(Device::Gpu.default_stream(), bytes)?;
    Tensor::new(buffer, Spec::new(&[bytes], Dtype::U8), &[1], 0).map(Array::from_tensor)
}

#[track_caller]
fn assert_says(error: &Error, kind: ErrorKind, phrases: &[&str]) {
    assert!(
        error.kind() == kind && phrases.iter().all(|phrase| error.message().contains(phrase)),
        "{error:?}"
    );
}

#[test]
fn a_missing_compiler_is_an_error_with_a_remedy_that_works() -> Result<()> {
    let cache = tempfile::tempdir().unwrap();
    let variables = [
        ("LD_LIBRARY_PATH", folder_with("libcuda.so.1").into()),
        ("MLX_SPARK_CACHE", cache.path().into()),
        ("CUDA_HOME", cache.path().into()),
    ];
    on_machine(&variables, || {
        assert!(mlx_spark_cuda::has_gpu());
        // A toolkit that is installed for the whole system cannot be hidden.
        if !Path::new("/usr/local/cuda").exists() {
            assert_says(
                &small_sum().unwrap_err(),
                ErrorKind::Device,
                &["libnvrtc.so.13", "pip install", "--device cpu"],
            );
        }
        mlx_spark_cuda::add_library_directory(env::var_os(CHILD).unwrap());
        small_sum()?;
        assert_eq!(
            mlx_spark_cuda::kernel_cache_directory().unwrap().read_dir().unwrap().count(),
            1
        );
        Ok(())
    })
}

#[test]
fn a_spark_with_a_full_page_cache_admits_work_that_fits() -> Result<()> {
    // The driver reports about 17 MiB free.
    on_machine(&device("gb10-cached", 1024 * MIB), || {
        let _held = reserve(256 * MIB)?;
        assert_says(
            &reserve(MIB << 30).unwrap_err(),
            ErrorKind::OutOfMemory,
            &["1.00 PiB needed", "available"],
        );
        small_sum()
    })
}

#[test]
fn on_a_spark_the_cpu_and_gpu_share_one_budget() -> Result<()> {
    on_machine(&device("gb10", 1024 * MIB), || {
        Device::Gpu.backend()?.set_memory_limit(100 * MIB);
        let on_host = Device::Cpu.backend()?.allocate(Device::Cpu.default_stream(), 60 * MIB)?;
        assert_says(
            &reserve(60 * MIB).unwrap_err(),
            ErrorKind::OutOfMemory,
            &["limit of 100.00 MiB"],
        );
        drop(on_host);
        reserve(60 * MIB).map(drop)
    })
}

#[test]
fn a_discrete_gpu_has_a_budget_of_its_own() -> Result<()> {
    on_machine(&device("h100", 256 * MIB), || {
        let _on_host = Device::Cpu.backend()?.allocate(Device::Cpu.default_stream(), 300 * MIB)?;
        let held = reserve(200 * MIB)?;
        assert_says(
            &reserve(100 * MIB).unwrap_err(),
            ErrorKind::OutOfMemory,
            &["100.00 MiB needed", "48.00 MiB available"],
        );
        small_sum()?;
        drop(held);
        reserve(100 * MIB).map(drop)
    })
}

#[test]
fn an_allocation_that_the_driver_fails_once_is_retried() -> Result<()> {
    // The sum allocates staging and device memory for its input, and staging for its result.
    (0..3).try_for_each(|successes: u32| {
        on_machine(&[("MLX_SPARK_SIM_FAIL_ALLOCATION", successes.to_string().into())], small_sum)
    })
}

#[test]
fn offsets_pass_2_to_the_32() -> Result<()> {
    const STEP: usize = (1 << 31) + 3;
    on_machine(&[], || {
        let far_apart =
            Window::along(&[2 * STEP + 1], 0, AxisRange { start: 0, step: STEP as isize, len: 3 });
        let indices = Array::from_slice(&[2 * STEP as i64, STEP as i64], &[2])?;
        let huge = reserve(2 * STEP + 1)?
            .slice_update(far_apart.clone(), &Array::from_slice(&[1u8, 2, 3], &[3])?)?;
        let scatter = Kernel::Scatter { op: ScatterOp::Add, axis: 0 };
        let added =
            Array::apply(scatter, [&huge, &Array::from_slice(&[30u8, 20], &[2])?, &indices])?;
        drop(huge);
        assert_eq!(
            Array::apply(Kernel::Gather { axis: 0 }, [&added, &indices])?.to_vec::<u8>()?,
            [33, 22]
        );
        assert_eq!(added.slice(far_apart)?.to_vec::<u8>()?, [1, 22, 33]);
        Ok(())
    })
}

#[test]
fn launches_cover_more_than_2_to_the_32_elements() -> Result<()> {
    const ROW: usize = (1 << 31) + 1;
    // The simulator runs only the first and the last block.
    on_machine(&[("MLX_SPARK_SIM_BLOCKS", "2".into())], || {
        let rows = Array::from_slice(&[5u8, 9], &[2, 1])?
            .broadcast_to(&[2, ROW])?
            .contiguous()?
            .reshape(&[2 * ROW])?;
        let at = |index: usize| {
            rows.slice(Window::along(rows.shape(), 0, index..index + 1))?.item::<u8>()
        };
        assert_eq!([at(0)?, at(2 * ROW - 1)?], [5, 9]);
        Ok(())
    })
}
