//! NVRTC's code against the host's arithmetic.

use half::{bf16, f16};

use crate::gpu::{Gpu, Launch, ok, random};

/// Evaluates each expression of `a`, `b` and `c`, which are values of the C type `ty`, for every
/// triple of inputs. Returns one column of results for each expression.
fn evaluate<T: bytemuck::Pod>(ty: &str, expressions: &[&str], inputs: &[[T; 3]]) -> Vec<Vec<T>> {
    let stores: String = expressions
        .iter()
        .enumerate()
        .map(|(e, text)| format!("out[{e} * n + i] = {text};\n"))
        .collect();
    let gpu = Gpu::new();
    let kernel = gpu.kernel(&format!(
        r#"typedef {ty} T; typedef unsigned U; typedef long long L; typedef unsigned long long UL;
        #define PTX(code) [&] {{ U r; asm("{{ .reg .b16 h, g, f; .reg .b8 q; " code "; }}" : "=r"(r) : "r"(a), "r"(b), "r"(c)); return r; }}()
        KERNEL k(const T* in, T* out, int n) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i >= n) return;
            T a = in[3 * i], b = in[3 * i + 1], c = in[3 * i + 2];
            {stores}
        }}"#
    ));
    let (n, flat) = (inputs.len(), inputs.as_flattened());
    let out = gpu.allocate(size_of::<T>() * n * expressions.len());
    ok(kernel.sized(n.div_ceil(96) as u32, 96).run(&[gpu.upload(flat), out, n as u64]));
    gpu.download(out, n * expressions.len()).chunks(n).map(<[T]>::to_vec).collect()
}

type Case<T> = (&'static str, fn(T, T, T) -> T);

fn compare<T: bytemuck::Pod + std::fmt::Debug>(
    ty: &str,
    cases: &[Case<T>],
    inputs: &[[T; 3]],
    agree: impl Fn(T, T) -> bool,
) {
    let expressions: Vec<&str> = cases.iter().map(|case| case.0).collect();
    for ((expression, expected), column) in cases.iter().zip(evaluate(ty, &expressions, inputs)) {
        for (&[a, b, c], got) in inputs.iter().zip(column) {
            let expected = expected(a, b, c);
            assert!(
                agree(got, expected),
                "{expression} of {:x?} is {got:x?}, not {expected:x?}",
                [a, b, c]
            );
        }
    }
}

fn triples<T: Copy>(edges: &[T], random_value: impl Fn(u64) -> T) -> Vec<[T; 3]> {
    let values: Vec<T> = random(7).take(6000).map(random_value).collect();
    let pairs = edges.iter().flat_map(|&a| edges.iter().map(move |&b| [a, b, a]));
    pairs.chain(values.as_chunks().0.iter().copied()).collect()
}

#[test]
fn integers() {
    let cases: &[Case<u64>] = &[
        ("a * b + c - ~a", |a, b, c| a.wrapping_mul(b).wrapping_add(c).wrapping_sub(!a)),
        ("a / (b | 1) ^ a % (c | 1)", |a, b, c| (a / (b | 1)) ^ (a % (c | 1))),
        ("(L)a / (L)(b >> 1 | 1)", |a, b, _| (a as i64 / (b >> 1 | 1) as i64) as u64),
        ("(int)a % 7 + (U)b / 10", |a, b, _| {
            ((a as i32 % 7) as u32).wrapping_add(b as u32 / 10).into()
        }),
        ("__umul64hi(a, b)", |a, b, _| ((u128::from(a) * u128::from(b)) >> 64) as u64),
        ("__mul64hi(a, b)", |a, b, _| ((i128::from(a as i64) * i128::from(b as i64)) >> 64) as u64),
        ("(L)(int)a * (int)b", |a, b, _| (i64::from(a as i32) * i64::from(b as i32)) as u64),
        ("(short)a * (short)b", |a, b, _| (i64::from(a as i16) * i64::from(b as i16)) as u64),
        ("(signed char)a + (unsigned char)b", |a, b, _| {
            (i64::from(a as i8) + i64::from(b as u8)) as u64
        }),
        ("a << b % 64 | (L)a >> c % 64", |a, b, c| a << (b % 64) | (a as i64 >> (c % 64)) as u64),
        ("(short)a >> b % 16", |a, b, _| (a as i16 >> (b % 16)) as u64),
        ("min((int)a, (int)b) < max((L)b, (L)c)", |a, b, c| {
            (i64::from((a as i32).min(b as i32)) < (b as i64).max(c as i64)).into()
        }),
        ("__popcll(a) + 100 * __clzll(b) + 10000 * __clz(c)", |a, b, c| {
            (a.count_ones() + 100 * b.leading_zeros() + 10000 * (c as u32).leading_zeros()).into()
        }),
        ("__brevll(a) ^ __brev(b)", |a, b, _| {
            a.reverse_bits() ^ u64::from((b as u32).reverse_bits())
        }),
        ("__ffs(a)", |a, _, _| (((a as u32).trailing_zeros() + 1) % 33).into()),
        ("__funnelshift_l(a, a, b)", |a, b, _| (a as u32).rotate_left(b as u32).into()),
        ("__byte_perm(a, b, 0x0527)", |a, b, _| {
            u32::from_le_bytes([b >> 24, a >> 16, b >> 8, a].map(|x| x as u8)).into()
        }),
        ("__float_as_uint((float)a)", |a, _, _| (a as f32).to_bits().into()),
        ("__double_as_longlong((double)(L)a)", |a, _, _| (a as i64 as f64).to_bits()),
        ("(L)((float)(int)a * 1e10f)", |a, _, _| (a as i32 as f32 * 1e10) as i64 as u64),
    ];
    let edges = [
        0,
        1,
        0x7f,
        0x8000,
        1 << 31,
        u32::MAX.into(),
        1 << 63,
        u64::MAX,
        (1 << 60) + (1 << 36) + 1,
    ];
    compare("unsigned long long", cases, &triples(&edges, |bits| bits >> (bits % 64)), |a, b| {
        a == b
    });
}

/// The float32 on one side of an exact value.
fn towards(exact: f64, direction: f64) -> u32 {
    let nearest = exact as f32;
    let neighbour = if direction > exact { nearest.next_up() } else { nearest.next_down() };
    let overshot = (direction - exact) * (f64::from(nearest) - exact) < 0.0;
    if overshot { neighbour } else { nearest }.to_bits()
}

fn real(bits: u32) -> f64 {
    f32::from_bits(bits).into()
}

fn half(bits: u32) -> f64 {
    f16::from_bits(bits as u16).into()
}

fn brain(bits: u32) -> f32 {
    bf16::from_bits(bits as u16).into()
}

fn to_half(x: f32) -> u32 {
    if x.is_nan() { 0x7fff } else { f16::from_f32(x).to_bits().into() }
}

fn to_brain(x: f32) -> u32 {
    if x.is_nan() { 0x7fff } else { bf16::from_f32(x).to_bits().into() }
}

/// The nearest E4M3 code, by search among the values that the format defines.
fn to_e4m3(x: f64) -> u32 {
    let value = |code: u32| {
        f64::from(if code < 8 { 2 * code } else { (8 + code % 8) << (code / 8) }) / 1024.0
    };
    let distance = |code: &u32| ((value(*code) - x.abs().min(448.0)).abs().to_bits(), code % 2);
    (0..0x7f).min_by_key(distance).unwrap() | u32::from(x.is_sign_negative()) << 7
}

#[test]
fn conversions_and_rounding() {
    let cases: &[Case<u32>] = &[
        (r#"PTX("cvt.rn.f16x2.f32 %0, %1, %2")"#, |a, b, _| {
            to_half(real(a) as f32) << 16 | to_half(real(b) as f32)
        }),
        (r#"PTX("cvt.rn.bf16x2.f32 %0, %1, %2")"#, |a, b, _| {
            to_brain(real(a) as f32) << 16 | to_brain(real(b) as f32)
        }),
        (
            r#"PTX(".reg .f64 d; cvt.f64.f32 d, %1; cvt.rn.f16.f64 h, d; cvt.u32.u16 %0, h")"#,
            |a, _, _| to_half(real(a) as f32),
        ),
        (
            r#"PTX("mov.b32 {h, g}, %1; cvt.f32.f16 %0, h; add.f32 %0, %0, 0f80000000")"#,
            |a, _, _| {
                if half(a).is_nan() { 0x7fff_ffff } else { (half(a) as f32).to_bits() }
            },
        ),
        (r#"PTX("cvt.rn.satfinite.e4m3x2.f32 h, %1, %2; cvt.u32.u16 %0, h")"#, |a, b, _| {
            to_e4m3(real(a)) << 8 | to_e4m3(real(b))
        }),
        (r#"PTX("mul.rn.f16x2 %0, %1, %2")"#, |a, b, _| {
            [0, 16].map(|at| to_half((half(a >> at) * half(b >> at)) as f32) << at).iter().sum()
        }),
        (r#"PTX("sub.rn.bf16x2 %0, %1, %2")"#, |a, b, _| {
            [0, 16].map(|at| to_brain(brain(a >> at) - brain(b >> at)) << at).iter().sum()
        }),
        // 1.125 x 1.03125 is a tie in bfloat16, which the tiny addend must break upwards.
        (
            r#"PTX("mov.b16 h, 0x3f90; mov.b16 g, 0x3f84; mov.b16 f, 0x0d80; fma.rn.bf16 h, h, g, f; cvt.u32.u16 %0, h")"#,
            |_, _, _| 0x3f95,
        ),
        (r#"PTX("mul.rz.f32 %0, %1, %2")"#, |a, b, _| towards(real(a) * real(b), 0.0)),
        (r#"PTX("mul.rp.f32 %0, %1, %2")"#, |a, b, _| towards(real(a) * real(b), 1e100)),
        (r#"PTX("fma.rm.f32 %0, %1, %2, 0f00000000; abs.f32 %0, %0")"#, |a, b, _| {
            towards(real(a) * real(b), -1e100) << 1 >> 1
        }),
        (r#"PTX("cvt.rzi.s32.f32 %0, %1")"#, |a, _, _| real(a) as i32 as u32),
        (r#"PTX("cvt.rni.u32.f32 %0, %1")"#, |a, _, _| real(a).round_ties_even() as u32),
        (r#"PTX("cvt.rz.f32.s32 %0, %1")"#, |a, _, _| towards((a as i32).into(), 0.0)),
        (r#"PTX("cvt.sat.s8.s32 %0, %1")"#, |a, _, _| (a as i32).clamp(-128, 127) as u32),
        (r#"PTX("lop3.b32 %0, %1, %2, %3, 0x6a")"#, |a, b, c| a & b ^ c),
        (r#"PTX("bfe.s32 %0, %1, 5, 9")"#, |a, _, _| ((a << 18) as i32 >> 23) as u32),
        (r#"PTX("bfi.b32 %0, %1, %2, 28, 8")"#, |a, b, _| a << 28 | b << 4 >> 4),
        (r#"PTX("prmt.b32 %0, %1, %2, 0xbbbb")"#, |a, _, _| (a as i32 >> 31) as u32),
    ];
    let edges = [
        0.0,
        -0.0,
        1.0,
        65519.9,
        65520.0,
        2.9802322e-8,
        3e-8,
        1e-40,
        464.0,
        1.0625,
        f32::MAX,
        -f32::MAX,
    ]
    .map(f32::to_bits);
    // Exponents around those of float16, and often few enough bits to make ties.
    let value = |bits: u64| {
        (bits as u32 & 0x807f_ffff & u32::MAX << ((bits >> 32) % 20))
            | (96 + (bits >> 48) as u32 % 56) << 23
    };
    compare("unsigned", cases, &triples(&edges, value), |a, b| a == b);
}

/// Functions whose library code has tables, local arrays, calls and carries.
const FUNCTIONS: &[Case<f64>] = &[
    ("exp(a)", |a, _, _| a.exp()),
    ("expm1(a)", |a, _, _| a.exp_m1()),
    ("log(a)", |a, _, _| a.ln()),
    ("log1p(a)", |a, _, _| a.ln_1p()),
    ("sin(a)", |a, _, _| a.sin()),
    ("tan(a)", |a, _, _| a.tan()),
    ("tanh(a)", |a, _, _| a.tanh()),
    ("asin(a)", |a, _, _| a.asin()),
    ("atan2(a, b)", |a, b, _| a.atan2(b)),
    ("pow(a, b)", |a, b, _| a.powf(b)),
    ("fmod(a, b)", |a, b, _| a % b),
    ("hypot(a, b)", |a, b, _| a.hypot(b)),
    ("cbrt(a)", |a, _, _| a.cbrt()),
    ("rsqrt(a)", |a, _, _| a.sqrt().recip()),
    ("round(a)", |a, _, _| a.round()),
    ("fmax(a, b) / c", |a, b, c| a.max(b) / c),
    ("a < b ? copysign(a, c) : floor(b)", |a, b, c| if a < b { a.copysign(c) } else { b.floor() }),
];

fn function_inputs() -> Vec<[f64; 3]> {
    let edges = [0.0, 1.0, -2.5, 1e-30, 1e30, -123_456_789.0, f64::INFINITY, f64::NAN];
    triples(&edges, |bits| f64::from(bits as i32) / f64::from(1 << (22 + (bits >> 32) % 9)))
}

fn is_close(got: f64, expected: f64, tolerance: f64, floor: f64) -> bool {
    got == expected
        || got.is_nan() && expected.is_nan()
        || ((got - expected) / (expected.abs() + floor)).abs() <= tolerance
}

#[test]
fn float64_library() {
    // NVIDIA documents at most 2 units in the last place for these.
    compare("double", FUNCTIONS, &function_inputs(), |got, expected| {
        is_close(got, expected, 3.0 * f64::EPSILON, f64::MIN_POSITIVE)
    });
}

#[test]
fn float32_library() {
    let inputs: Vec<[f32; 3]> =
        function_inputs().iter().map(|triple| triple.map(|x| x as f32)).collect();
    let expressions: Vec<&str> = FUNCTIONS.iter().map(|case| case.0).collect();
    for ((expression, function), column) in
        FUNCTIONS.iter().zip(evaluate("float", &expressions, &inputs))
    {
        for (&[a, b, c], got) in inputs.iter().zip(column) {
            let expected = function(a.into(), b.into(), c.into()) as f32;
            // NVIDIA documents at most 4 units in the last place for these.
            let close = is_close(
                got.into(),
                expected.into(),
                4.0 * f64::from(f32::EPSILON),
                f32::MIN_POSITIVE.into(),
            );
            assert!(close, "{expression} of {:?} is {got}, not {expected}", [a, b, c]);
        }
    }
}

#[test]
fn warp_and_block_operations() {
    let cases: &[Case<u32>] = &[
        ("__shfl_up_sync(~0u, a, 3, 8)", |t, _, _| if t % 8 < 3 { t } else { t - 3 }),
        ("__shfl_down_sync(~0u, a, 5, 16)", |t, _, _| if t % 16 < 11 { t + 5 } else { t }),
        ("__shfl_xor_sync(~0u, a, 9)", |t, _, _| t ^ 9),
        ("__shfl_sync(~0u, a, 6, 4)", |t, _, _| t / 4 * 4 + 2),
        ("a % 2 ? __shfl_xor_sync(0xaaaaaaaa, a, 2) : 0", |t, _, _| t % 2 * (t ^ 2)),
        ("__ballot_sync(~0u, a % 4 == 1)", |_, _, _| 0x2222_2222),
        ("__any_sync(~0u, a == 40) + 2 * __all_sync(~0u, a != 70)", |t, _, _| {
            [2, 3, 0][t as usize / 32]
        }),
        ("__reduce_add_sync(~0u, a)", |t, _, _| 496 + 1024 * (t / 32)),
        ("__match_any_sync(~0u, a / 4)", |t, _, _| 0xf << (t % 32 / 4 * 4)),
        ("__syncthreads_count(a % 3 == 0)", |_, _, _| 32),
        (
            "[&] { while (a > 1) a = a % 2 ? 3 * a + 1 : a / 2, c++; return __shfl_xor_sync(~0u, c, 1); }()",
            |t, _, _| {
                std::iter::successors(Some(t ^ 1), |&n| {
                    (n > 1).then(|| if n % 2 == 1 { 3 * n + 1 } else { n / 2 })
                })
                .count() as u32
                    - 1
            },
        ),
    ];
    compare(
        "unsigned",
        cases,
        &(0..96).map(|thread| [thread, 0, 0]).collect::<Vec<_>>(),
        |a, b| a == b,
    );
}

#[test]
fn atomics_calls_and_three_dimensions() {
    let gpu = Gpu::new();
    let kernel = gpu.kernel(
        r#"__constant__ int weights[3] = {1, 10, 100};
        struct Point { int at[3]; };
        __device__ __noinline__ int weigh(Point p, int axis, int* calls) {
            atomicAdd(calls, 1);
            return p.at[axis] * weights[axis];
        }
        KERNEL k(int* totals) {
            __shared__ int calls;
            calls = 0;
            __syncthreads();
            Point p = {{int(threadIdx.x + blockIdx.x * blockDim.x), int(threadIdx.y + blockIdx.y * blockDim.y), int(threadIdx.z + blockIdx.z * blockDim.z)}};
            int code = 0;
            for (int axis = 0; axis < 3; axis++) code += weigh(p, axis, &calls);
            atomicAdd(totals, code);
            for (int old = totals[1], seen; (seen = atomicCAS(totals + 1, old, max(old, code))) != old;) old = seen;
            __syncthreads();
            atomicMin(totals + 2, -calls);
        }"#,
    );
    let totals = gpu.upload(&[0i32; 3]);
    ok(Launch { grid: [2, 3, 2], block: [5, 3, 5], ..kernel }.run(&[totals]));
    // The threads cover 10 x 9 x 10 points, whose mean is (4.5, 4, 4.5).
    assert_eq!(gpu.download::<i32>(totals, 3), [450 * 989, 989, -3 * 75]);
}
