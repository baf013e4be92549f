//! Each kernel here holds one mistake that hardware would often let pass. It must run when the
//! mistake is switched off, and fault with the right explanation when it is on.

use crate::gpu::CUresult::{self, *};
use crate::gpu::{Gpu, Launch, compile, fails, ffi, ok, sys};

/// Runs `body` in two blocks of 64 threads. `data` holds 64 written floats and `blank` 64 unwritten ones.
#[track_caller]
fn plant(body: &str, status: CUresult, words: &str) {
    let source = format!(
        r#"__device__ unsigned shared_address(const void* p) {{ return __cvta_generic_to_shared(p); }}
        KERNEL k(float* data, float* blank, int bug) {{
            __shared__ __align__(16) float tile[64];
            extern __shared__ float dynamic[];
            int t = threadIdx.x;
            {body}
        }}"#
    );
    let cubin = compile(&source, "sm_121a");
    for bug in [0, 1] {
        let gpu = Gpu::new();
        let kernel = Launch { shared: 256, ..gpu.load(&cubin, "k").unwrap().sized(2, 64) };
        let outcome = kernel.run(&[
            gpu.upload(&std::array::from_fn::<f32, 64, _>(|i| i as f32)),
            gpu.allocate(256),
            bug,
        ]);
        if bug == 0 { ok(outcome) } else { fails(outcome, status, words) }
    }
}

#[track_caller]
fn plant_race(body: &str, words: &str) {
    plant(body, CUDA_ERROR_LAUNCH_FAILED, &format!("shared-memory race: {words}"));
}

#[test]
fn out_of_bounds() {
    let plant = |body, words| plant(body, CUDA_ERROR_ILLEGAL_ADDRESS, words);
    plant(
        "blank[t + bug] = 1;",
        "thread [63, 0, 0]: out of bounds: 4 bytes at byte 256 of an allocation of 256",
    );
    plant("blank[t] = data[t - bug];", "at byte -4 of an allocation");
    plant(
        "tile[t + bug] = 1; __syncthreads(); blank[t] = tile[63 - t];",
        "at byte 256 of a shared array of 256",
    );
    plant("dynamic[t + bug] = 1;", "at byte 256 of a shared array of 256");
    plant(
        "float own[8]; for (int i = 0; i < 8; i++) own[i] = data[i]; blank[t] = own[t % 8 + bug];",
        "local memory",
    );
    plant("atomicAdd(data + t + bug, 1.0f);", "out of bounds");
}

#[test]
fn misalignment() {
    let plant = |body| plant(body, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access of 16 bytes");
    plant("if (t < 8) ((float4*)blank)[t] = ((float4*)(data + bug))[t];");
    // An array gets no more alignment than it declares.
    plant(
        r#"__shared__ float loose[64];
        asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" :: "r"(shared_address(bug ? loose : tile)));"#,
    );
}

#[test]
fn unwritten_reads() {
    let plant = |body, words| plant(body, CUDA_ERROR_LAUNCH_FAILED, words);
    plant(
        "if (blockIdx.x) { if (t != 9 || !bug) blank[t] = 1; __syncthreads(); data[t] = blank[63 - t]; }",
        "unwritten global memory at byte 36",
    );
    // What an earlier block left behind does not count.
    plant(
        "if (blockIdx.x == 1 || !bug) tile[t] = t; __syncthreads(); blank[t] = tile[63 - t];",
        "unwritten shared memory",
    );
    plant(
        "if (!bug) tile[t] = 0; __syncthreads(); atomicAdd(tile, 1.0f);",
        "unwritten shared memory",
    );
}

#[test]
fn races_between_warps() {
    plant_race(
        "tile[t] = t; if (!bug) __syncthreads(); blank[t] = tile[t % 32];",
        "read with no barrier since a write",
    );
    plant_race(
        "tile[t] = t; __syncthreads(); blank[t] = tile[t | 32]; if (!bug) __syncthreads(); ((volatile float*)tile)[t] = 0;",
        "write with no barrier since a read",
    );
    plant_race("dynamic[t % 32] = bug ? t : 7;", "write with no barrier since a write");
    plant_race(
        "tile[t] = t; if (bug) __syncwarp(); else __syncthreads(); blank[t] = tile[t % 32];",
        "read",
    );
    plant_race(
        "tile[t] = 0; __syncthreads(); atomicAdd(tile, 1.0f); if (!bug) __syncthreads(); if (t == 63) blank[0] = tile[0];",
        "read",
    );
}

#[test]
fn races_within_a_warp() {
    plant_race("tile[t] = t; if (!bug) __syncwarp(); blank[t] = tile[t ^ 1];", "read");
    // The writer was also the last reader, so every reader must be remembered.
    plant_race(
        "tile[t] = t; __syncwarp(); blank[t] = tile[t | 31]; if (!bug) __syncwarp(); if (t == 31) ((volatile float*)tile)[t] = 0;",
        "write with no barrier since a read",
    );
}

#[test]
fn races_on_global_memory() {
    let plant = |body, words: &str| {
        plant(body, CUDA_ERROR_LAUNCH_FAILED, &format!("global-memory race: {words}"))
    };
    plant("blank[t] = bug ? blockIdx.x : 1;", "write of bytes with a write by another block");
    plant(
        "if (t < 32) data[32 * blockIdx.x + t] += data[32 * (blockIdx.x | bug) + t];",
        "read of bytes with a write by another block",
    );
    plant(
        "if (blockIdx.x) { data[t] += 1; if (!bug) __syncthreads(); blank[t] = data[t % 32]; }",
        "read with no barrier since a write by thread 0",
    );
    plant(
        "if (bug && blockIdx.x && t == 0) data[0] = 0; __syncthreads(); atomicAdd(data, 1.0f);",
        "read of bytes with a write",
    );
}

#[test]
fn asynchronous_copies() {
    let copy = r#"asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(shared_address(tile + t)), "l"(data + t) : "memory");"#;
    let commit = r#"asm volatile("cp.async.commit_group;" ::: "memory");"#;
    let wait = |newest| format!(r#"asm volatile("cp.async.wait_group {newest};" ::: "memory");"#);
    let (all, but_one, pending) = (wait(0), wait(1), "cp.async has not been waited for");
    plant(
        &format!("{copy} {commit} if (!bug) {commit} {but_one} blank[t] = tile[t];"),
        CUDA_ERROR_LAUNCH_FAILED,
        pending,
    );
    plant(
        &format!("{copy} if (!bug) {commit} {all} blank[t] = tile[t];"),
        CUDA_ERROR_LAUNCH_FAILED,
        pending,
    );
    // A thread's wait says nothing of other threads' copies.
    plant_race(
        &format!(
            "{copy} {commit} __syncthreads(); {all} if (!bug) __syncthreads(); blank[t] = tile[t ^ 1];"
        ),
        "read",
    );
}

#[test]
fn divergent_synchronisation() {
    let plant = |body, words| plant(body, CUDA_ERROR_LAUNCH_FAILED, words);
    plant(
        "for (int i = 0; i < 1 + (bug && t < 16); i++) __syncthreads(); blank[t] = __shfl_xor_sync(~0u, t, 1);",
        "divergent sync",
    );
    plant(
        "if (t < 32 && bug) { blank[t] = 1; __syncthreads(); blank[t] = data[0]; } __syncthreads_or(t);",
        "divergent barrier",
    );
    plant("blank[t] = __shfl_xor_sync(bug ? 0xffff : ~0u, t, 1);", "not in their own member mask");
    plant(
        r#"tile[t] = t; __syncthreads(); if (bug && t == 5) return;
        int r; asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(r) : "r"(shared_address(tile)));"#,
        "needs a whole warp",
    );
}

#[test]
fn traps_and_endless_loops() {
    plant("if (bug) __trap();", CUDA_ERROR_LAUNCH_FAILED, "trap");
    plant(r#"while (bug) asm volatile("membar.gl;");"#, CUDA_ERROR_LAUNCH_TIMEOUT, "endless loop");
}

#[test]
fn use_after_free_is_named_and_sticks() {
    let gpu = Gpu::new();
    let (kernel, stale) = (gpu.kernel("KERNEL k(float* p) { *p = 1; }"), gpu.allocate(256));
    ok(ffi!(sys::cuMemFree_v2(stale)));
    gpu.allocate(256);
    fails(kernel.run(&[stale]), CUDA_ERROR_ILLEGAL_ADDRESS, "use after free");
    fails(ffi!(sys::cuMemAlloc_v2(&mut 0, 4)), CUDA_ERROR_ILLEGAL_ADDRESS, "st.global");
}

#[test]
fn unknown_ptx_is_rejected() {
    let gpu = Gpu::new();
    for (code, words) in [
        ("wgmma.fence.sync.aligned;", "does not know this instruction"),
        ("add.sat.s32 %r0, %r1, 1;", "does not know `.sat`"),
        ("mov.u32 %r0, %clock;", "`%clock` is not declared"),
        ("add.s32 %r2, %r1, 1;", "`%r2` is not declared"),
        ("add.s32 %r0 %r1;", "line 2: expected `,`"),
    ] {
        let ptx = format!(
            ".version 9.0 .target sm_90 .address_size 64 .entry k() {{ .reg .b32 %r<2>;\n{code} }}\0"
        );
        fails(gpu.load(ptx.as_bytes(), "k").err().unwrap(), CUDA_ERROR_INVALID_PTX, words);
    }
}
