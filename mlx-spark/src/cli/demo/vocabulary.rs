//! The demo's tokenizer, in the ordinary format: each word of its text is a token, and anything
//! else falls back to bytes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

pub const END_OF_TEXT: &str = "<|endoftext|>";

/// Byte-level tokenizers spell each byte as a printable character: itself if it is one, and
/// otherwise the next unused one from U+0100.
fn byte_symbols() -> Vec<char> {
    let mut spare = '\u{100}'..;
    let symbol = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => Some(char::from(byte)),
        _ => spare.next(),
    };
    (0..=u8::MAX).filter_map(symbol).collect()
}

/// The contents of `tokenizer.json` for `text`, and the id of the last token, which ends a text.
pub fn tokenizer_json(text: &str) -> (Value, usize) {
    let symbols = byte_symbols();
    let spell =
        |word: String| word.bytes().map(|byte| symbols[usize::from(byte)]).collect::<String>();
    let words = text.lines().flat_map(|line| {
        let words = line.split(' ').map(|word| word.trim_end_matches(['.', ',']));
        words
            .enumerate()
            .map(|(index, word)| if index == 0 { word.to_owned() } else { format!(" {word}") })
    });
    // A word is merged from the left, a symbol at a time, so each of its beginnings is a token too.
    let mut merges = BTreeSet::new();
    for word in words.map(spell) {
        let joints = word.char_indices().skip(1);
        merges.extend(joints.map(|(at, next)| [word[..at].to_owned(), next.to_string()]));
    }
    let tokens: BTreeSet<String> = merges
        .iter()
        .map(|pair| pair.concat())
        .chain(symbols.iter().map(char::to_string))
        .collect();
    let end = tokens.len();
    let vocab: Value = tokens.into_iter().zip(0..).collect();
    let byte_level = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true,
    });
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": [{
            "id": end, "content": END_OF_TEXT, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "merges": merges, "vocab": vocab},
    });
    (tokenizer, end)
}
