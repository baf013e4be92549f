//! PTX from another compiler, whose layouts and barriers were chosen without us.

use half::{bf16, f16};

use crate::gpu::{CUresult, Gpu, Launch, fails, ok, small_numbers};

const BF16: &str = include_str!("../triton/matmul_bf16.ptx");
const SIDE: usize = 32;
const DEPTH: usize = 160;

fn load(gpu: &Gpu, ptx: &str, name: &str) -> Launch {
    let shared = ptx.lines().next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    Launch { shared, ..gpu.load(format!("{ptx}\0").as_bytes(), name).unwrap().sized(1, 64) }
}

/// Runs a product, and says whether it is exact.
fn multiply<T: bytemuck::Pod>(
    gpu: &Gpu,
    ptx: &str,
    encode: fn(f32) -> T,
    transposed: bool,
) -> Result<bool, CUresult> {
    let [a, b] = [1, 2].map(|seed| small_numbers(seed, SIDE * DEPTH));
    let [left, right] =
        [&a, &b].map(|values| gpu.upload(&values.iter().copied().map(encode).collect::<Vec<_>>()));
    let out = gpu.allocate(4 * SIDE * SIDE);
    // Triton adds two scratch pointers to every kernel.
    load(gpu, ptx, "matmul")
        .run(&[left, right, out, DEPTH as u64, 0, 0])
        .result()
        .map_err(|error| error.0)?;
    let b = |k: usize, column: usize| {
        b[if transposed { column * DEPTH + k } else { k * SIDE + column }]
    };
    let expected = (0..SIDE * SIDE)
        .map(|i| (0..DEPTH).map(|k| a[i / SIDE * DEPTH + k] * b(k, i % SIDE)).sum::<f32>());
    Ok(expected.eq(gpu.download::<f32>(out, SIDE * SIDE)))
}

#[test]
fn products_are_exact() {
    let gpu = Gpu::new();
    let e4m3 = |x: f32| [0x00u8, 0x38, 0x40, 0x44, 0x48][x.abs() as usize] | u8::from(x < 0.0) << 7;
    assert_eq!(multiply(&gpu, BF16, bf16::from_f32, false), Ok(true));
    assert_eq!(
        multiply(&gpu, include_str!("../triton/matmul_f16.ptx"), f16::from_f32, true),
        Ok(true)
    );
    assert_eq!(multiply(&gpu, include_str!("../triton/matmul_e4m3.ptx"), e4m3, true), Ok(true));
    assert_eq!(multiply(&gpu, include_str!("../triton/matmul_tf32.ptx"), |x| x, false), Ok(true));
}

#[test]
fn a_broken_fragment_layout_changes_the_product() {
    assert_eq!(
        multiply(&Gpu::new(), &BF16.replace(".trans", ""), bf16::from_f32, false),
        Ok(false)
    );
}

#[test]
fn a_broken_pipeline_faults() {
    for (right, wrong, words) in [
        ("bar.sync 0;", "", "shared"),
        ("cp.async.wait_group 2", "cp.async.wait_group 3", "cp.async"),
    ] {
        let gpu = Gpu::new();
        let status =
            multiply(&gpu, &BF16.replace(right, wrong), bf16::from_f32, false).unwrap_err();
        fails(status, CUresult::CUDA_ERROR_LAUNCH_FAILED, words);
    }
}

#[test]
fn reductions_and_scans_match_the_definition() {
    let (gpu, rows, width) = (Gpu::new(), 3, 203);
    let (logits, out) = (small_numbers(3, rows * width), gpu.allocate(4 * rows * width));
    let kernel = load(&gpu, include_str!("../triton/cumulative_softmax.ptx"), "cumulative_softmax");
    ok(kernel.sized(rows as u32, 64).run(&[gpu.upload(&logits), out, width as u64, 0, 0]));
    for (logits, sums) in
        logits.chunks(width).zip(gpu.download::<f32>(out, rows * width).chunks(width))
    {
        let weight =
            |count: usize| logits[..count].iter().map(|&x| f64::from(x).exp()).sum::<f64>();
        for (index, &sum) in sums.iter().enumerate() {
            assert!((f64::from(sum) - weight(index + 1) / weight(width)).abs() < 1e-6);
        }
    }
}
