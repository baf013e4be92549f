//! Splits PTX into tokens.

/// A word, a directive, a number, a string or one mark of punctuation.
#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    /// Counted from zero.
    pub line: u32,
}

/// The tokens of `text`, without comments and line information.
pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut rest, mut line) = (Vec::new(), text, 0);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| rest[1..].find(end).map_or(rest.len(), |at| 1 + at + end.len());
        let (len, keep) = match first {
            '/' if rest.starts_with("//") => (through("\n"), false),
            '/' if rest.starts_with("/*") => (through("*/"), false),
            '"' => (through("\""), true),
            _ => match word_len(rest.as_bytes()) {
                0 => (first.len_utf8(), !first.is_whitespace()),
                // These two end with their line, not with a semicolon.
                len if matches!(&rest[..len], ".loc" | ".file") => (through("\n"), false),
                len => (len, true),
            },
        };
        let text;
        (text, rest) = rest.split_at(len);
        if keep {
            tokens.push(Token { text, line });
        } else {
            line += text.matches('\n').count() as u32;
        }
    }
    tokens
}

/// The length of the word that starts `text`. A dot continues any word but a directive.
fn word_len(text: &[u8]) -> usize {
    let mut len = 0;
    loop {
        len += match text[len..] {
            [b'.', ..] if len == 0 || text[0] != b'.' => 1,
            [b':', b':', ..] if len > 0 => 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%".contains(&byte) => 1,
            _ => return len,
        };
    }
}
