//! The records of launches, against counts that follow from each kernel's access pattern.

use std::fs;

use serde_json::Value;

use crate::gpu::{Gpu, ok};

/// Launches a kernel twice in four blocks of one warp, and returns the second record and the list of kernels.
fn record(settings: &str, body: &str) -> (Value, String) {
    let folder = tempfile::tempdir().unwrap();
    let [counters, launched] = ["counters", "launched"].map(|name| folder.path().join(name));
    let gpu = Gpu::with(&format!(
        "{settings}\nCOUNTERS={}\nLAUNCHED={}",
        counters.display(),
        launched.display()
    ));
    let kernel =
        gpu.kernel(&format!("KERNEL k(float* in, float* out) {{ int t = threadIdx.x; {body} }}"));
    let arguments = [gpu.upload(&[1f32; 1024]), gpu.allocate(4096)];
    (0..2).for_each(|_| ok(kernel.sized(4, 32).run(&arguments)));
    let line =
        fs::read_to_string(counters).unwrap().lines().nth(1).map(serde_json::from_str).unwrap();
    (line.unwrap(), fs::read_to_string(launched).unwrap())
}

fn counts<const N: usize>(body: &str, names: [&str; N]) -> [u64; N] {
    let (record, _) = record("BLOCKS=1", body);
    names.map(|name| record[name].as_u64().unwrap())
}

#[test]
fn global_traffic() {
    let names =
        ["read_bytes", "read_vector_bytes", "read_sectors", "written_bytes", "written_sectors"];
    assert_eq!(counts("((float4*)out)[t] = ((float4*)in)[t];", names), [512, 512, 16, 512, 16]);
    assert_eq!(counts("out[t + 1] = in[8 * t];", names), [128, 0, 32, 128, 5]);
    assert_eq!(counts("out[t] = in[3];", names), [4, 0, 1, 128, 4]);
}

#[test]
fn rereads_show_in_their_allocation() {
    let (record, _) = record("", "out[32 * blockIdx.x + t] = in[t];");
    let [input, output] = [0, 1].map(|index| &record["allocations"][index]);
    assert_eq!(
        [&input["size"], &input["read_sectors"], &input["read_distinct_sectors"]],
        [4096, 16, 4]
    );
    assert_eq!(
        [&output["read_sectors"], &output["written_sectors"], &output["written_distinct_sectors"]],
        [0, 16, 16]
    );
}

#[test]
fn loads_are_in_flight_until_one_is_needed() {
    let in_flight = |rest: &str| {
        counts(
            &format!("float a = in[t], b = in[32 + t], c = {rest}; out[t] = fmaf(a, b, c);"),
            ["bytes_in_flight"],
        )
    };
    assert_eq!(in_flight("in[64 + t]"), [384]);
    assert_eq!(in_flight("in[64 * (int)b + t]"), [256]);
}

#[test]
fn bank_conflicts() {
    let conflicts = |ty: &str, stride: usize| {
        let body = format!(
            "__shared__ {ty} s[1100]; s[t * {stride}] = (({ty}*)in)[t]; __syncwarp(); (({ty}*)out)[t] = s[0];"
        );
        counts(&body, ["shared_requests", "bank_conflicts"])
    };
    assert_eq!(
        [1, 2, 32, 33].map(|stride| conflicts("float", stride)),
        [[2, 0], [2, 1], [2, 31], [2, 0]]
    );
    assert_eq!([1, 8, 9].map(|stride| conflicts("float4", stride)), [[2, 0], [2, 28], [2, 0]]);
}

#[test]
fn sampling_scales_the_counts_and_kernels_are_listed_once() {
    let [(all, launched), (half, _), (none, _)] =
        ["", "BLOCKS=2", "BLOCKS=0"].map(|settings| record(settings, "out[t] = in[t];"));
    let instructions = [&all, &half, &none].map(|record| record["instructions"].as_u64().unwrap());
    assert!(instructions[1] > 0 && instructions == [2 * instructions[1], instructions[1], 0]);
    assert_eq!([&half["blocks"], &half["blocks_run"], &half["threads"]], [4, 2, 32]);
    assert_eq!(launched, "k\n");
}

#[test]
fn a_sample_reaches_from_the_first_block_to_the_last() {
    let gpu = Gpu::with("BLOCKS=3");
    let (kernel, ran) =
        (gpu.kernel("KERNEL k(int* ran) { ran[blockIdx.x] = 1; }"), gpu.upload(&[0i32; 7]));
    ok(kernel.sized(7, 1).run(&[ran]));
    assert_eq!(gpu.download::<i32>(ran, 7), [1, 0, 0, 1, 0, 0, 1]);
}
