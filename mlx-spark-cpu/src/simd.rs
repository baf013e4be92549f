//! Run-time choice of vector instructions.
//!
//! Most kernels are plain loops that the compiler vectorises once for each instruction set, through
//! [`vectorized`]. Kernels written with intrinsics match on [`level`] instead.

use std::sync::LazyLock;

/// A set of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Only what every processor of this architecture has.
    Portable,
    /// NEON, on aarch64.
    Neon,
    /// AVX2 with FMA, F16C and BMI2.
    Avx2,
    /// AVX-512 F, BW, DQ and VL, and all of `Avx2`.
    Avx512,
}

/// The best instructions that this processor has. `MLX_SPARK_SIMD=portable` or `avx2` sets a
/// ceiling, to test the other paths.
#[inline]
pub fn level() -> Level {
    static LEVEL: LazyLock<Level> = LazyLock::new(|| {
        detect().min(match std::env::var("MLX_SPARK_SIMD").as_deref() {
            Ok("portable") => Level::Portable,
            Ok("avx2") => Level::Avx2,
            _ => Level::Avx512,
        })
    });
    *LEVEL
}

fn detect() -> Level {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("avx2") && has!("fma") && has!("f16c") && has!("bmi2") {
            let wide = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            return if wide { Level::Avx512 } else { Level::Avx2 };
        }
    }
    if cfg!(target_arch = "aarch64") { Level::Neon } else { Level::Portable }
}

/// Runs `kernel` compiled for AVX2 or NEON, where present.
///
/// Only inlined code gains, so mark the closure and what it calls `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if level() >= Level::Avx2 {
        #[target_feature(enable = "avx2,fma,f16c,bmi2")]
        fn avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `level` found these features.
        return unsafe { avx2(kernel) };
    }
    kernel()
}

/// Like [`vectorized`], with a further copy for AVX-512: for kernels bound by arithmetic.
#[inline(always)]
pub fn vectorized_wide<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if level() == Level::Avx512 {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,bmi2")]
        fn avx512<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `level` found these features.
        return unsafe { avx512(kernel) };
    }
    vectorized(kernel)
}
