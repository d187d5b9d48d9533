//! Matches paths with the regular expression that `globset` makes of a glob.

use crate::error::{PlanError, fault};
use globset::GlobBuilder;
use regex_automata::meta::Regex;
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// Compiled globs that a thread keeps.
const COMPILED_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Token {
    Text(String),
    /// `?` or `[…]`.
    One(Box<str>),
    Star,
    Capture(usize),
    /// `**/`: any number of folders.
    Folders,
}

/// The syntax of [`sapwood_protocol::Declared::Glob`], in which nodes match outputs too.
pub(crate) fn build(text: &str) -> Result<globset::Glob, globset::Error> {
    GlobBuilder::new(text).literal_separator(true).backslash_escape(true).build()
}

pub(super) fn check(token: &Token) -> Result<(), PlanError> {
    let Token::One(text) = token else { return Ok(()) };
    build(text).map(drop).map_err(|cause| fault!(BadOption, "{cause}"))
}

/// Fills `captured`, which has room for every capture's number.
pub(super) fn matches<'a>(mut tokens: &[Token], mut path: &'a str, captured: &mut [&'a str]) -> bool {
    // The globs of a step's tasks mostly differ in their ends, so what lies between is compiled once.
    while let [Token::Text(text), later @ ..] = tokens {
        let Some(rest) = path.strip_prefix(text.as_str()) else { return false };
        (tokens, path) = (later, rest);
    }
    while let [earlier @ .., Token::Text(text)] = tokens {
        let Some(rest) = path.strip_suffix(text.as_str()) else { return false };
        (tokens, path) = (earlier, rest);
    }
    if tokens.is_empty() {
        return path.is_empty();
    }
    if tokens.iter().any(|token| matches!(token, Token::Text(text) if !path.contains(text.as_str()))) {
        return false;
    }
    let repeated = tokens.iter().enumerate().find_map(|(at, token)| match token {
        Token::Capture(name) if tokens[at + 1..].contains(token) => Some((at, *name)),
        _ => None,
    });
    match repeated {
        Some((at, name)) => matches_repeated(&tokens[..at], name, &tokens[at + 1..], path, captured),
        None => matches_compiled(tokens, path, captured),
    }
}

/// An expression cannot ask for the same text twice, as `{n}/{n}.txt` does, so each text is put in by turns.
fn matches_repeated<'a>(
    before: &[Token],
    name: usize,
    after: &[Token],
    path: &'a str,
    captured: &mut [&'a str],
) -> bool {
    path.char_indices().rev().any(|(start, _)| {
        let (head, rest) = path.split_at(start);
        let ends = (1..=rest.find('/').unwrap_or(rest.len())).rev();
        let mut recurring =
            ends.filter_map(|end| rest.split_at_checked(end)).filter(|(text, tail)| tail.contains(text));
        matches(before, head, captured)
            && recurring.any(|(text, tail)| {
                let fill = |token: &Token| {
                    if *token == Token::Capture(name) { Token::Text(text.into()) } else { token.clone() }
                };
                captured[name] = text;
                matches(&after.iter().map(fill).collect::<Vec<_>>(), tail, captured)
            })
    })
}

fn matches_compiled<'a>(tokens: &[Token], path: &'a str, captured: &mut [&'a str]) -> bool {
    thread_local! {
        static COMPILED: RefCell<FxHashMap<Vec<Token>, Option<Regex>>> = RefCell::default();
    }
    COMPILED.with_borrow_mut(|compiled| {
        if !compiled.contains_key(tokens) {
            if compiled.len() == COMPILED_MAX {
                compiled.clear();
            }
            compiled.insert(tokens.to_vec(), compile(tokens));
        }
        let Some(regex) = &compiled[tokens] else { return false };
        if regex.captures_len() == 1 {
            return regex.is_match(path);
        }
        let mut groups = regex.create_captures();
        regex.captures(path, &mut groups);
        let names = tokens
            .iter()
            .filter_map(|token| if let Token::Capture(name) = token { Some(*name) } else { None });
        names.zip(groups.iter().skip(1).flatten()).for_each(|(name, span)| captured[name] = &path[span]);
        groups.is_match()
    })
}

/// `None` for a glob that no path can match.
fn compile(tokens: &[Token]) -> Option<Regex> {
    // No path holds a NUL, so it can mark each capture, and the end, where `**/` would mean something else.
    let mut glob = String::new();
    for token in tokens {
        match token {
            Token::Text(text) if text.contains('\0') => return None,
            Token::Text(text) => glob += &globset::escape(text).replace('\\', r"\\"),
            Token::One(text) if text.contains('\0') => return None,
            Token::One(text) => glob += text,
            Token::Star => glob += "*",
            Token::Capture(_) => glob += "\0",
            Token::Folders => glob += "**/",
        }
    }
    let expression = by_characters(build(&(glob + "\0")).ok()?.regex())?;
    Regex::new(&expression.replace("\0$", "$").replace('\0', "([^/]+)")).ok()
}

/// `globset` matches bytes, and spells `é` as `\xc3\xa9`. Here `?` takes a character, and a capture splits none.
fn by_characters(expression: &str) -> Option<String> {
    let (mut rest, mut bytes) = (expression.strip_prefix("(?-u)")?, b"(?s)".to_vec());
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let escaped;
        (escaped, rest) = escape.split_at_checked(if escape.starts_with('x') { 3 } else { 1 })?;
        match escaped.strip_prefix('x') {
            Some(digits) => bytes.push(u8::from_str_radix(digits, 16).ok()?),
            None => bytes.extend("\\".bytes().chain(escaped.bytes())),
        }
    }
    Some(String::from_utf8(bytes).ok()? + rest)
}
