//! Reusing, branching, saving and resuming a sequence's state.

use std::sync::Arc;

use mlx_spark::nn::ModuleExt;
use mlx_spark::ops::{index, logsumexp, subtract};
use mlx_spark::qwen::{Finish, GenerateOptions, Model, MtpDrafter, Session};
use mlx_spark::{Dtype, error};

use crate::fixture::*;

#[test]
fn greedy_decoding_follows_the_logits_of_the_whole_sequence() {
    let (model, prompt) = (small_model(0), words(0, 10));
    let mut session = Session::new(model.clone());
    let tokens = reply(&mut session, &prompt, &greedy(5));
    let sequence = [prompt, ids(&tokens)].concat();
    assert_eq!(
        (session.tokens(), session.finish()),
        (sequence[..14].to_vec(), Some(Finish::Length))
    );

    let logits = model.forward(&row(&sequence), None).unwrap();
    let logprobs =
        subtract(&logits, logsumexp(&logits, 2, true).unwrap()).unwrap().to_vec::<f32>().unwrap();
    for (token, row) in tokens.iter().zip(logprobs.chunks(SMALL_VOCABULARY).skip(9)) {
        assert!(row.iter().all(|&other| other <= row[token.id as usize]));
        assert!((token.logprob.unwrap() - row[token.id as usize]).abs() < TOLERANCE);
    }
}

/// Answers `prompt` in `session`, checks the answer against a new session's, and returns the
/// number of tokens reused.
fn reused(session: &mut Session, prompt: &[u32], options: &GenerateOptions) -> usize {
    let fresh =
        reply(&mut Session::new(session.model().clone()), prompt, &greedy(options.max_tokens));
    assert_same_reply(&reply(session, prompt, options), &fresh);
    session.stats().reused_tokens
}

#[test]
fn recurrent_state_is_reused_up_to_its_end_or_its_mark() {
    for drafter in [None, Some(Arc::new(MtpDrafter) as _)] {
        let options = GenerateOptions { rewindable: true, drafter, ..greedy(4) };
        let (mut session, first) = (Session::new(small_model(0)), words(1, 10));
        assert_eq!(reused(&mut session, &first, &options), 0);
        let longer = [session.tokens(), words(2, 5)].concat();
        assert_eq!(reused(&mut session, &longer, &options), 13);
        assert_eq!(reused(&mut session, &longer, &options), 17);
        assert_eq!(reused(&mut session, &[&longer[..17], &words(3, 4)].concat(), &options), 17);
        assert_eq!(reused(&mut session, &first, &options), 0);
    }
}

#[test]
fn attention_alone_is_reused_up_to_any_token() {
    let (mut session, first) = (Session::new(Fixture::new("qwen3").load(Dtype::F32)), words(1, 10));
    reused(&mut session, &first, &greedy(3));
    assert_eq!(reused(&mut session, &[&first[..6], &[100, 101]].concat(), &greedy(3)), 6);
}

#[test]
fn a_branch_and_its_origin_do_not_disturb_each_other() {
    let (model, prompt) = (small_model(1), words(4, 7));
    let whole = reply(&mut Session::new(model.clone()), &prompt, &greedy(8));
    let mut session = Session::new(model);
    session.start(&prompt.into(), &greedy(8), &mut |_, _| Ok(())).unwrap();
    session.next_token().unwrap();
    let (mut twin, mut other) = (session.clone(), session.clone());
    assert_eq!(reused(&mut other, &[session.tokens(), words(5, 3)].concat(), &greedy(4)), 8);
    assert_same_reply(&rest_of_reply(&mut session), &whole[1..]);
    assert_same_reply(&rest_of_reply(&mut twin), &whole[1..]);
}

#[test]
fn an_interrupted_prefill_keeps_its_work() {
    let (mut session, prompt) = (Session::new(small_model(0)), words(6, 20));
    let options = GenerateOptions { prefill_step: 8, ..greedy(2) };
    let mut stop_late =
        |done, _| if done < 16 { Ok(()) } else { Err(error!(Interrupted, "test", "stop")) };
    session.start(&prompt.clone().into(), &options, &mut stop_late).unwrap_err();
    assert_eq!(reused(&mut session, &prompt, &options), 16);
}

#[test]
fn a_resumed_session_equals_an_uninterrupted_one() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.safetensors");
    for drafter in [None, Some(Arc::new(MtpDrafter) as _)] {
        let options = GenerateOptions { drafter, ..greedy(5) };
        let (mut session, prompt) = (Session::new(small_model(0)), words(7, 11));
        let begun = reply(&mut session, &prompt, &options);
        session.save(&file).unwrap();
        let mut resumed = Session::load(small_model(0), &file).unwrap();
        assert_eq!(resumed.tokens(), session.tokens());
        assert_eq!(reused(&mut resumed, &[prompt, ids(&begun)].concat(), &options), 15);
    }
}

#[test]
fn state_from_other_weights_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.safetensors");
    let mut session = Session::new(small_model(0));
    reply(&mut session, &[1, 2, 3], &greedy(1));
    session.save(&file).unwrap();

    let edited = small_model(0);
    let (path, value) = edited.parameters().pop_first().unwrap();
    let value = index::set(&value, &[index::Index::At(3), index::Index::At(5)], 0.25).unwrap();
    edited.update(&[(path, value)].into()).unwrap();
    let narrower = Arc::new(Model::random(small_config(), Dtype::BF16, 0).unwrap());
    for other in [small_model(1), edited, narrower] {
        let error = Session::load(other, &file).err().unwrap();
        assert!(error.message().contains("other weights"), "{error}");
    }
}

#[test]
fn saving_never_overwrites_another_kind_of_file() {
    let fixture = Fixture::new("llama");
    let weights = fixture.path().join("model.safetensors");
    let mut session = Session::new(fixture.load(Dtype::F32));
    reply(&mut session, &[1, 2, 3], &greedy(1));
    assert!(session.save(&weights).unwrap_err().message().contains("is not a saved session"));
    assert!(Session::load(session.model().clone(), &weights).is_err());
    fixture.load(Dtype::F32);
}

#[test]
fn the_context_bounds_prompts_and_replies() {
    let mut config = small_config();
    config.context = 8;
    mlx_spark::init().unwrap();
    let mut session = Session::new(Model::random(config, Dtype::F32, 0).unwrap());
    assert_eq!(reply(&mut session, &words(0, 6), &greedy(100)).len(), 3);
    assert_eq!(session.finish(), Some(Finish::Length));
    for (prompt, cause) in [(words(0, 9), "has 9 tokens"), (vec![], "empty"), (vec![64], "outside")]
    {
        let error = session.start(&prompt.into(), &greedy(1), &mut |_, _| Ok(())).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
        assert_eq!(session.tokens().len(), 8);
    }
    assert!(reply(&mut session, &[1], &greedy(0)).is_empty());
}
