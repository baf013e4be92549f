//! Logits against those that Transformers computed in `float32`.

use mlx_spark::ops::{concatenate, index};
use mlx_spark::qwen::{Frame, LoadOptions, Media, Model, Processor, Prompt, Session, load_model};
use mlx_spark::{Array, Dtype, Stream};

use crate::fixture::*;

/// The columns of logits that the reference keeps.
fn kept(logits: &Array) -> Array {
    let whole = index::Index::Slice { start: None, stop: None, step: 16 };
    index::get(logits, &[index::Index::Ellipsis, whole]).unwrap()
}

/// Checks a prompt's logits, the MTP layer's, and four steps of cached decoding.
fn check(fixture: &Fixture, model: &Model, case: &str, media: &Media, tolerance: f32) {
    let compare = |actual: Array, name: &str| {
        assert_close(
            &actual,
            &fixture.expected(&format!("{case}.{name}")),
            tolerance,
            &format!("{case}.{name}"),
        );
    };
    let prompt = Prompt::with_media(model, fixture.tokens(&format!("{case}.ids")), media).unwrap();
    let mut cache = model.make_cache();
    let hidden = model.prompt_hidden(&prompt, Some(&mut cache)).unwrap();
    compare(kept(&model.head(&hidden).unwrap()), "logits");
    if model.has_mtp() {
        compare(kept(&model.mtp_logits(&prompt, &hidden).unwrap()), "mtp_logits");
    }
    let tokens = fixture.tokens(&format!("{case}.decode_ids"));
    let decoded: Vec<_> = tokens
        .chunks(1)
        .map(|token| model.forward(&row(token), Some(&mut cache)).unwrap())
        .collect();
    compare(concatenate(&decoded, 1).unwrap(), "decode_logits");
}

fn check_text(name: &str) {
    let _stream = own_stream();
    let fixture = Fixture::new(name);
    check(&fixture, &fixture.load(Dtype::F32), "text", &Media::default(), TOLERANCE);
    assert_eq!(Stream::current().counters().composed_fast_ops, 0);
}

#[test]
fn hybrid_text_matches_for_several_seeds() {
    ["qwen3_5-0", "qwen3_5-1", "qwen3_5-2"].into_iter().for_each(check_text);
}

#[test]
fn attention_only_families_match() {
    ["llama", "qwen2", "qwen3"].into_iter().for_each(check_text);
}

#[test]
fn scaled_positions_match() {
    ["qwen3_5-yarn", "llama3"].into_iter().for_each(check_text);
}

#[test]
fn mlx_layout_gives_the_same_logits() {
    let fixture = Fixture::new("qwen3_5-0");
    let saved = tempfile::tempdir().unwrap();
    fixture.load(Dtype::F32).save(saved.path()).unwrap();
    let model = load_model(saved.path(), LoadOptions::ALL).unwrap();
    assert!(!model.has_offset_norms());
    check(
        &fixture,
        &model,
        "image",
        &media(&fixture, &model, Some(("image", 64, 160)), false),
        TOLERANCE,
    );
}

#[test]
fn bfloat16_is_no_further_off_than_in_transformers() {
    let _stream = own_stream();
    let fixture = Fixture::new("qwen3_5-1");
    let logits =
        fixture.load(Dtype::BF16).forward(&row(&fixture.tokens("text.ids")), None).unwrap();
    assert_eq!(logits.dtype(), Dtype::BF16);
    let squared_error = |logits: &Array| {
        differences(logits, &fixture.expected("text.logits"))
            .iter()
            .map(|error| error * error)
            .sum::<f32>()
    };
    let (ours, theirs) =
        (squared_error(&kept(&logits)), squared_error(&fixture.expected("text.bfloat16_logits")));
    println!("squared errors: {ours} against {theirs}");
    assert!(ours <= theirs, "{ours} against {theirs}");
    assert_eq!(Stream::current().counters().composed_fast_ops, 0);
}

fn media(
    fixture: &Fixture,
    model: &Model,
    image: Option<(&str, usize, usize)>,
    video: bool,
) -> Media {
    let processor = Processor::read(fixture.path(), model.config()).unwrap();
    let frame = |name: &str, height: usize, width: usize, index: usize| {
        let bytes = uniform(fixture.seed, name).map(|unit| (unit * 256.0) as u8);
        Frame {
            height,
            width,
            rgb: bytes.skip(index * height * width * 3).take(height * width * 3).collect(),
        }
    };
    let image =
        image.map(|(name, height, width)| processor.image(&frame(name, height, width, 0)).unwrap());
    let video = video
        .then(|| processor.video(&[0.0; 5], |index| Ok(frame("video", 96, 64, index))).unwrap());
    Media { images: image.into_iter().collect(), videos: video.into_iter().collect() }
}

#[test]
fn images_and_video_match() {
    let fixture = Fixture::new("qwen3_5-0");
    let model = fixture.load(Dtype::F32);
    let image = Some(("image", 64, 160));
    for (case, image, video, tolerance) in [
        ("image", image, false, TOLERANCE),
        ("video", None, true, TOLERANCE),
        ("mixed", image, true, TOLERANCE),
        // The reference resizes in fixed point, and so may differ by one level in a pixel.
        ("resized", Some(("resized", 80, 150)), false, 5e-2),
    ] {
        check(&fixture, &model, case, &media(&fixture, &model, image, video), tolerance);
    }
}

#[test]
fn a_session_cuts_prompts_inside_images_and_tells_images_apart() {
    let fixture = Fixture::new("qwen3_5-0");
    let mut session = Session::new(fixture.load(Dtype::F32));
    let model = session.model().clone();
    let mut answer = |image, prefill_step| {
        let prompt = Prompt::with_media(
            &model,
            fixture.tokens("image.ids"),
            &media(&fixture, &model, Some(image), false),
        );
        let options =
            mlx_spark::qwen::GenerateOptions { prefill_step, rewindable: true, ..greedy(3) };
        session.start(&prompt.unwrap(), &options, &mut |_, _| Ok(())).unwrap();
        (rest_of_reply(&mut session), session.stats().reused_tokens)
    };
    let (whole, _) = answer(("image", 64, 160), 512);
    assert_eq!(answer(("image", 64, 160), 512).1, fixture.tokens("image.ids").len() - 1);
    assert_eq!(answer(("resized", 80, 150), 512).1, 0);
    assert_same_reply(&answer(("image", 64, 160), 9).0, &whole);
}

#[test]
fn pad_tokens_must_match_the_media() {
    let fixture = Fixture::new("qwen3_5-0");
    let model = fixture.load(Dtype::F32);
    let media = media(&fixture, &model, Some(("image", 64, 160)), false);
    let tokens = fixture.tokens("image.ids");
    for wrong in [tokens[..10].to_vec(), tokens[..3].to_vec(), tokens.repeat(2)] {
        let error = Prompt::with_media(&model, wrong, &media).unwrap_err();
        assert!(error.message().contains("image pad tokens do not match"), "{error}");
    }
}
