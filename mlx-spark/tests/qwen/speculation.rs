//! Speculation changes how many passes a reply takes, and nothing else.

use std::sync::Arc;

use mlx_spark::Result;
use mlx_spark::qwen::{
    ContextDrafter, DraftContext, Drafter, GenerateOptions, MtpDrafter, Penalty, Sampling, Session,
};

use crate::fixture::*;

/// Knows the true sequence, and spoils the guess at one index of every draft.
struct Oracle {
    sequence: Vec<u32>,
    wrong_at: usize,
}

impl Drafter for Oracle {
    fn draft(&self, context: DraftContext, count: usize) -> Result<Vec<u32>> {
        let truth = self.sequence[context.tokens.len()..].iter().take(count).enumerate();
        Ok(truth.map(|(index, token)| token ^ u32::from(index == self.wrong_at)).collect())
    }
}

#[test]
fn a_rejection_at_each_position_leaves_the_state_of_plain_decoding() {
    let (model, prompt) = (small_model(0), words(0, 6));
    let mut plain = Session::new(model.clone());
    let expected = reply(&mut plain, &prompt, &greedy(12));
    let sequence = [prompt.clone(), ids(&expected)].concat();
    let continued = reply(&mut plain, &sequence, &greedy(2));
    for wrong_at in 0..=3 {
        let drafter = Arc::new(Oracle { sequence: sequence.clone(), wrong_at });
        let mut session = Session::new(model.clone());
        assert_same_reply(
            &reply(
                &mut session,
                &prompt,
                &GenerateOptions { drafter: Some(drafter), ..greedy(12) },
            ),
            &expected,
        );
        let stats = session.stats();
        assert_eq!(stats.accepted_tokens == 0, wrong_at == 0);
        assert_eq!(stats.accepted_tokens == stats.drafted_tokens, wrong_at == 3);
        assert_same_reply(&reply(&mut session, &sequence, &greedy(2)), &continued);
        assert_eq!(session.stats().prompt_tokens, 1);
    }
}

#[test]
fn every_drafter_gives_the_plain_reply_greedy_or_sampled() {
    let (model, prompt) = (small_model(1), words(1, 5).repeat(3));
    let presence = Penalty { strength: 0.2, context: 4 };
    let sampled = Sampling {
        temperature: 0.3,
        top_k: 8,
        top_p: 0.9,
        presence,
        seed: Some(7),
        ..Sampling::default()
    };
    for sampling in [Sampling::default(), sampled] {
        let plain = GenerateOptions { sampling, ..greedy(16) };
        let expected = reply(&mut Session::new(model.clone()), &prompt, &plain);
        let oracle = Oracle { sequence: [prompt.clone(), ids(&expected)].concat(), wrong_at: 2 };
        for drafter in
            [Arc::new(oracle) as Arc<dyn Drafter>, Arc::new(ContextDrafter), Arc::new(MtpDrafter)]
        {
            let options = GenerateOptions { drafter: Some(drafter), ..plain.clone() };
            assert_same_reply(
                &reply(&mut Session::new(model.clone()), &prompt, &options),
                &expected,
            );
        }
    }
}

#[test]
fn guessing_backs_off_when_it_fails_and_ends_at_a_stop_token() {
    let (model, prompt) = (small_model(2), words(2, 4));
    let mut session = Session::new(model);
    let expected = ids(&reply(&mut session, &prompt, &greedy(60)));
    let with_oracle = |wrong_at| GenerateOptions {
        drafter: Some(Arc::new(Oracle { sequence: [&prompt[..], &expected].concat(), wrong_at })),
        ..greedy(60)
    };
    reply(&mut session, &prompt, &with_oracle(0));
    assert!(session.stats().drafted_tokens < 20, "{:?}", session.stats());

    let options = GenerateOptions { stop_tokens: vec![expected[2]], ..with_oracle(usize::MAX) };
    let end = expected.iter().position(|&token| token == expected[2]).unwrap();
    assert_eq!(ids(&reply(&mut session, &prompt, &options)), expected[..=end]);
    assert_eq!(session.tokens().len(), prompt.len() + end);
}
