//! However a sequence is cut into passes or batched with others, the result is the same.

use mlx_spark::nn::{ModuleExt, value_and_grad};
use mlx_spark::ops::{abs, concatenate, max, sum};
use mlx_spark::qwen::{GenerateOptions, Model, Session, generate_batch};
use mlx_spark::{Device, Dtype, QuantFormat, QuantMode, Stream};

use crate::fixture::*;

#[test]
fn chunks_equal_the_whole_across_growth_of_the_cache() {
    let (model, tokens) = (small_model(0), words(0, 300));
    let whole = model.forward(&row(&tokens), None).unwrap();
    let mut cache = model.make_cache();
    let cuts = [0, 1, 3, 4, 131, 255, 256, 257, 300];
    let chunks = cuts
        .windows(2)
        .map(|cut| model.forward(&row(&tokens[cut[0]..cut[1]]), Some(&mut cache)).unwrap());
    assert_close(
        &concatenate(&chunks.collect::<Vec<_>>(), 1).unwrap(),
        &whole,
        TOLERANCE,
        "chunked",
    );
    assert_eq!(cache.len(), 300);
}

#[test]
fn long_prefill_does_not_depend_on_the_step() {
    let model = small_model(1);
    let tokens = words(1, if Device::current() == Device::Cpu { 32_768 } else { 512 });
    let [whole, chunked] = [usize::MAX, tokens.len() / 7].map(|prefill_step| {
        reply(
            &mut Session::new(model.clone()),
            &tokens,
            &GenerateOptions { prefill_step, ..greedy(3) },
        )
    });
    assert_same_reply(&chunked, &whole);
}

#[test]
fn a_clone_of_a_cache_is_a_snapshot() {
    let (model, tokens) = (small_model(0), words(2, 12));
    let mut cache = model.make_cache();
    model.forward(&row(&tokens[..8]), Some(&mut cache)).unwrap().eval().unwrap();
    let mut snapshot = cache.clone();
    model.forward(&row(&[1, 2, 3]), Some(&mut cache)).unwrap().eval().unwrap();
    let continued = model.forward(&row(&tokens[8..]), Some(&mut snapshot)).unwrap();
    assert_close(
        &continued,
        &steps(&model.forward(&row(&tokens), None).unwrap(), 8..12),
        TOLERANCE,
        "snapshot",
    );
}

#[test]
fn a_batch_of_unequal_prompts_equals_each_alone() {
    let model = small_model(2);
    let prompts = [words(3, 21), words(4, 1), words(5, 9)];
    let mut options = GenerateOptions { prefill_step: 8, ..greedy(6) };
    options.sampling.frequency.strength = 0.3;
    let alone = |prompt, options: &_| reply(&mut Session::new(model.clone()), prompt, options);
    options.stop_tokens = vec![alone(&prompts[1], &options)[2].id];
    let (replies, stats) = generate_batch(&model, &prompts, &options).unwrap();
    for (prompt, batched) in prompts.iter().zip(&replies) {
        assert_same_reply(batched, &alone(prompt, &options));
    }
    assert!(replies[1].len() <= 3);
    assert_eq!(stats.prompt_tokens, 31);
}

#[test]
fn pipelined_decoding_copies_nothing_and_composes_no_fast_op() {
    for bits in [None, Some(4), Some(8)] {
        let _stream = own_stream();
        let mut model = Model::random(small_config(), Dtype::BF16, 0).unwrap();
        if let Some(bits) = bits {
            model.quantize(QuantFormat { mode: QuantMode::Affine, bits, group_size: 64 }).unwrap();
        }
        model.materialize(&mut |_| {}).unwrap();
        let before = Stream::current().counters();
        let options = GenerateOptions { prefill_step: 100, ..greedy(40) };
        assert_eq!(reply(&mut Session::new(model), &words(6, 240), &options).len(), 40);
        let after = Stream::current().counters();
        assert_eq!(after.copied_bytes, before.copied_bytes, "{bits:?} bits");
        assert_eq!(after.composed_fast_ops, before.composed_fast_ops, "{bits:?} bits");
    }
}

#[test]
fn the_counter_would_see_a_copy() {
    let _stream = own_stream();
    let model = small_model(0);
    let mut cache = model.make_cache();
    model.forward(&row(&[1, 2]), Some(&mut cache)).unwrap().eval().unwrap();
    let (_held, before) = (cache.clone(), Stream::current().counters().copied_bytes);
    model.forward(&row(&[3]), Some(&mut cache)).unwrap().eval().unwrap();
    let keys_and_values = 256 * model.config().kv_bytes_per_token(Dtype::F32) as u64;
    assert!(Stream::current().counters().copied_bytes - before >= keys_and_values);
}

#[test]
fn every_parameter_has_a_gradient() {
    let (model, prompt) = (small_model(0), words(7, 9).into());
    let (_, gradients) = value_and_grad(&*model, |model| {
        sum(&model.mtp_logits(&prompt, &model.prompt_hidden(&prompt, None)?)?, .., false)
    })
    .unwrap();
    assert!(gradients.keys().eq(model.parameters().keys()));
    for (path, gradient) in gradients {
        let largest: f32 = max(&abs(&gradient).unwrap(), .., false).unwrap().item().unwrap();
        assert!(largest > 0.0 && largest.is_finite(), "{path}: {largest}");
    }
}

#[test]
fn misuse_is_refused_and_leaves_the_cache_as_it_was() {
    let model = small_model(0);
    let mut cache = model.make_cache();
    model.forward(&row(&[1, 2]), Some(&mut cache)).unwrap();
    for (ids, cause) in [
        (row(&[]), "no tokens"),
        (row(&[1, 2]).reshape(&[2, 1]).unwrap(), "holds 1 sequences, not 2"),
        (row(&[1, 2]).reshape(&[2]).unwrap(), "shape [B, T]"),
        (row(&[1]).astype(Dtype::F32).unwrap(), "must be integers"),
        (row(&[1]).broadcast_to(&[1, 39_999]).unwrap(), "context of 40000"),
    ] {
        let error = model.forward(&ids, Some(&mut cache)).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
        assert_eq!(cache.len(), 2);
    }
    let other = Fixture::new("llama").load(Dtype::F32);
    assert!(
        other.forward(&row(&[1]), Some(&mut cache)).unwrap_err().message().contains("other layers")
    );
}
