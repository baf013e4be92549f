//! Sampling, on a model whose logits are known because its head is replaced by a constant.

use mlx_spark::nn::{Linear, ModuleExt, Projection};
use mlx_spark::qwen::{GenerateOptions, Model, Penalty, Sampling, Session, generate_batch};
use mlx_spark::{Array, Dtype};

use crate::fixture::*;

/// The first tokens have these logits, and all others are out of reach.
fn constant_model(logits: &[f32]) -> Model {
    mlx_spark::init().unwrap();
    let mut config = small_config();
    config.layers.truncate(1);
    let mut model = Model::random(config, Dtype::F32, 0).unwrap();
    let mut bias = logits.to_vec();
    bias.resize(SMALL_VOCABULARY, -1e4);
    let bias = Array::from_slice(&bias, &[SMALL_VOCABULARY]).unwrap();
    let zeros = Array::constant(0.0, &[SMALL_VOCABULARY, 64], Dtype::F32).unwrap();
    let (_, head) = model
        .find_mut::<Projection>()
        .into_iter()
        .find(|(path, _)| path.ends_with("lm_head"))
        .unwrap();
    *head = Projection::new(Linear::from_weights(zeros, Some(bias)));
    model
}

#[test]
fn draws_follow_the_filtered_distribution() {
    let probabilities = [0.1f32, 0.4, 0.05, 0.25, 0.2];
    let model = constant_model(&probabilities.map(f32::ln));
    let plain = Sampling { temperature: 1.0, seed: Some(1), ..Sampling::default() };
    for (sampling, weights) in [
        (plain, probabilities),
        (Sampling { temperature: 0.5, ..plain }, probabilities.map(|p| p * p)),
        (Sampling { top_k: 2, ..plain }, [0.0, 0.4, 0.0, 0.25, 0.0]),
        (Sampling { top_p: 0.7, ..plain }, [0.0, 0.4, 0.0, 0.25, 0.2]),
        // Top-p sees what top-k left: 0.65 / 0.85 is already over 0.7.
        (Sampling { top_k: 3, top_p: 0.7, ..plain }, [0.0, 0.4, 0.0, 0.25, 0.0]),
        (Sampling { min_p: 0.2, top_k: 1000, ..plain }, [0.1, 0.4, 0.0, 0.25, 0.2]),
    ] {
        let options = GenerateOptions { sampling, max_tokens: 10, ..GenerateOptions::default() };
        let drawn = ids(&generate_batch(&model, &vec![vec![0]; 100], &options).unwrap().0.concat());
        assert!(drawn.iter().all(|&token| token < 5));
        for (token, weight) in weights.iter().enumerate() {
            let chance = weight / weights.iter().sum::<f32>();
            let count = drawn.iter().filter(|&&id| id as usize == token).count() as f32;
            let deviation = (1000.0 * chance * (1.0 - chance)).sqrt();
            assert!(
                (count - 1000.0 * chance).abs() <= 4.0 * deviation,
                "token {token}: {count} under {sampling:?}"
            );
        }
    }
}

#[test]
fn a_seed_repeats_a_reply_and_nothing_else_does() {
    let mut session = Session::new(constant_model(&[0.0; 32]));
    let mut draw = |seed| {
        let sampling = Sampling { temperature: 1.0, seed, ..Sampling::default() };
        ids(&reply(&mut session, &[0], &GenerateOptions { sampling, ..greedy(8) }))
    };
    assert_eq!(draw(Some(5)), draw(Some(5)));
    assert_ne!(draw(Some(5))[1..], draw(Some(6))[..7]);
    assert_ne!(draw(None), draw(None));
}

#[test]
fn penalties_count_the_recent_tokens() {
    let none = Sampling::default();
    let penalty = |strength, context| Penalty { strength, context };
    for (logits, sampling, expected) in [
        ([4.0, 3.0, 1.0], Sampling { repetition: penalty(2.0, 20), ..none }, [1, 0, 0, 0, 0]),
        ([-1.0, -1.5, -1.8], Sampling { repetition: penalty(2.0, 2), ..none }, [1, 2, 0, 1, 2]),
        ([4.0, 3.0, 1.0], Sampling { presence: penalty(1.5, 1), ..none }, [1, 0, 1, 0, 1]),
        ([4.0, 3.0, 1.0], Sampling { frequency: penalty(1.1, 20), ..none }, [1, 0, 1, 0, 2]),
    ] {
        let options = GenerateOptions { sampling, ..greedy(5) };
        assert_eq!(
            ids(&reply(&mut Session::new(constant_model(&logits)), &[0], &options)),
            expected,
            "{sampling:?}"
        );
    }
}
