//! Globs that capture names, as in `reads/{sample}_R1.fq`, which `globset` cannot do.

use crate::error::{PlanError, refuse};
use crate::template::is_word;
use rustc_hash::FxHashSet;
use sapwood_protocol::PATH_MAX;

const ALTERNATIVES_MAX: usize = 256;
const WILDCARDS_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Text(String),
    /// One character; `?` is the negated class of nothing.
    Class {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
    Star,
    Capture(usize),
    /// `**/`: any number of folders.
    Folders,
}

/// A glob without `{a,b}`.
#[derive(Clone, Debug)]
pub(crate) struct Pattern(Vec<Token>);

#[derive(Clone, Debug)]
pub(crate) struct Glob {
    pub patterns: Vec<Pattern>,
    pub captures: Vec<String>,
}

pub(crate) fn has_wildcards(text: &str) -> bool {
    text.contains(['*', '?', '[']) || alternation(text).is_some()
}

pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if "*?[]{},\\".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

/// The positions of the braces and commas of the first innermost `{a,b}`.
fn alternation(text: &str) -> Option<Vec<usize>> {
    let mut marks = Vec::new();
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'{' => marks = vec![at],
            b',' if !marks.is_empty() => marks.push(at),
            b'}' if marks.len() > 1 => return Some([marks, vec![at]].concat()),
            b'}' => marks.clear(),
            _ => {}
        }
    }
    None
}

impl Glob {
    pub fn parse(text: &str) -> Result<Glob, PlanError> {
        if text.len() > PATH_MAX {
            refuse!(OverLimit, "a glob of {} bytes is over the limit of {PATH_MAX}", text.len());
        }
        let mut glob = Glob { patterns: Vec::new(), captures: Vec::new() };
        let mut pending = vec![text.to_owned()];
        while let Some(next) = pending.pop() {
            match alternation(&next) {
                Some(marks) => {
                    let (head, tail) = (&next[..marks[0]], &next[marks[marks.len() - 1] + 1..]);
                    pending.extend(marks.windows(2).map(|at| [head, &next[at[0] + 1..at[1]], tail].concat()));
                }
                None => glob.patterns.push(Pattern::parse(&next, &mut glob.captures)),
            }
            if pending.len() + glob.patterns.len() > ALTERNATIVES_MAX {
                refuse!(OverLimit, "`{text}` has more than {ALTERNATIVES_MAX} alternatives");
            }
        }
        if glob.patterns.iter().any(|pattern| pattern.0.len() > 2 * WILDCARDS_MAX) {
            refuse!(OverLimit, "`{text}` has more than {WILDCARDS_MAX} wildcards");
        }
        Ok(glob)
    }

    /// Stands, in [`Glob::may_overlap`], for every path with these ends.
    pub fn between(start: &str, end: &str) -> Glob {
        let tokens =
            vec![Token::Text(start.to_owned()), Token::Folders, Token::Star, Token::Text(end.to_owned())];
        Glob { patterns: vec![Pattern(tokens)], captures: Vec::new() }
    }

    /// What each name captured, if the path matches.
    pub fn capture<'a>(&self, path: &'a str) -> Option<Vec<&'a str>> {
        self.patterns.iter().find_map(|pattern| pattern.capture(path, self.captures.len()))
    }

    /// Whether the path matches, or a folder that it is in.
    pub fn covers(&self, path: &str) -> bool {
        crate::paths::with_folders(path).any(|path| self.capture(path).is_some())
    }

    /// False only if no path can match both.
    pub fn may_overlap(&self, other: &Glob) -> bool {
        self.patterns.iter().any(|ours| other.patterns.iter().any(|theirs| ours.may_overlap(theirs)))
    }
}

impl Pattern {
    fn parse(text: &str, captures: &mut Vec<String>) -> Pattern {
        let mut tokens = Vec::new();
        let mut rest = text;
        while let Some(c) = rest.chars().next() {
            let starts_part = rest.len() == text.len() || text[..text.len() - rest.len()].ends_with('/');
            let name = rest.strip_prefix('{').and_then(|tail| Some(tail.split_once('}')?.0));
            let (token, used) = if starts_part && rest.starts_with("**/") {
                (Token::Folders, 3)
            } else if starts_part && rest == "**" {
                tokens.push(Token::Folders);
                (Token::Star, 2)
            } else if c == '*' {
                (Token::Star, 1)
            } else if c == '?' {
                (Token::Class { negated: true, ranges: Vec::new() }, 1)
            } else if let Some(class) = class(rest) {
                class
            } else if let Some(name) = name.filter(|name| is_word(name)) {
                let index = captures.iter().position(|known| known == name).unwrap_or(captures.len());
                if index == captures.len() {
                    captures.push(name.to_owned());
                }
                (Token::Capture(index), name.len() + 2)
            } else {
                let escaped = rest.strip_prefix('\\').and_then(|tail| tail.chars().next());
                let c = escaped.unwrap_or(c);
                (Token::Text(c.into()), c.len_utf8() + usize::from(escaped.is_some()))
            };
            match (tokens.last_mut(), token) {
                (Some(Token::Text(last)), Token::Text(more)) => last.push_str(&more),
                (_, token) => tokens.push(token),
            }
            rest = &rest[used..];
        }
        Pattern(tokens)
    }

    /// The text that every match starts with.
    pub fn prefix(&self) -> &str {
        if let Some(Token::Text(text)) = self.0.first() { text } else { "" }
    }

    fn suffix(&self) -> &str {
        if let Some(Token::Text(text)) = self.0.last() { text } else { "" }
    }

    pub fn literal(&self) -> Option<&str> {
        matches!(self.0[..], [] | [Token::Text(_)]).then(|| self.prefix())
    }

    pub fn recurses(&self) -> bool {
        self.0.contains(&Token::Folders)
    }

    /// One pattern for each part of the path. `**` is a part that [`Pattern::recurses`].
    pub fn parts(&self) -> Vec<Pattern> {
        let mut parts = Vec::new();
        let mut current = Vec::new();
        for token in &self.0 {
            match token {
                Token::Folders => parts.push(Pattern(vec![Token::Folders])),
                Token::Text(text) => {
                    for (at, piece) in text.split('/').enumerate() {
                        if at > 0 {
                            parts.push(Pattern(std::mem::take(&mut current)));
                        }
                        current.extend((!piece.is_empty()).then(|| Token::Text(piece.to_owned())));
                    }
                }
                // Whether two parts capture the same text shows only in the whole path.
                Token::Capture(_) => current.push(Token::Star),
                other => current.push(other.clone()),
            }
        }
        parts.push(Pattern(current));
        parts
    }

    fn may_overlap(&self, other: &Pattern) -> bool {
        let (starts, ends) = ((self.prefix(), other.prefix()), (self.suffix(), other.suffix()));
        (starts.0.starts_with(starts.1) || starts.1.starts_with(starts.0))
            && (ends.0.ends_with(ends.1) || ends.1.ends_with(ends.0))
            && (self.recurses() || other.recurses() || self.parts().len() == other.parts().len())
    }

    pub fn capture<'a>(&self, path: &'a str, names: usize) -> Option<Vec<&'a str>> {
        if !path.ends_with(self.suffix()) {
            return None;
        }
        let mut search = Search { captured: vec![""; names], failed: FxHashSet::default() };
        search.matches(&self.0, path).then_some(search.captured)
    }
}

fn class(text: &str) -> Option<(Token, usize)> {
    let body = text.strip_prefix('[')?;
    let negated = body.starts_with(['!', '^']);
    let body = &body[usize::from(negated)..];
    let end = body.char_indices().skip(1).find(|(_, c)| *c == ']')?.0;
    let members: Vec<char> = body[..end].chars().collect();
    let mut ranges = Vec::new();
    let mut rest = members.as_slice();
    while let [low, tail @ ..] = rest {
        let high;
        (high, rest) = if let ['-', high, tail @ ..] = tail { (high, tail) } else { (low, tail) };
        ranges.push((*low, *high));
    }
    Some((Token::Class { negated, ranges }, text.len() - body.len() + end + 1))
}

struct Search<'a> {
    captured: Vec<&'a str>,
    /// Dead ends, which keep a glob of many stars from taking exponential time.
    failed: FxHashSet<(usize, usize, Vec<&'a str>)>,
}

impl<'a> Search<'a> {
    fn matches(&mut self, tokens: &[Token], path: &'a str) -> bool {
        let Some((token, later)) = tokens.split_first() else { return path.is_empty() };
        match token {
            Token::Text(text) => {
                path.strip_prefix(text.as_str()).is_some_and(|rest| self.matches(later, rest))
            }
            Token::Class { negated, ranges } => path.chars().next().is_some_and(|c| {
                let listed = ranges.iter().any(|(low, high)| (*low..=*high).contains(&c));
                c != '/' && listed != *negated && self.matches(later, &path[c.len_utf8()..])
            }),
            Token::Capture(name) if !self.captured[*name].is_empty() => {
                path.strip_prefix(self.captured[*name]).is_some_and(|rest| self.matches(later, rest))
            }
            _ if later.len() < 3 => self.stretch(token, later, path),
            _ => {
                let repeats = |name: usize| tokens.contains(&Token::Capture(name));
                let bound = self.captured.iter().enumerate().filter(|(name, _)| repeats(*name));
                let state = (tokens.len(), path.len(), bound.map(|(_, text)| *text).collect());
                self.failed.insert(state) && self.stretch(token, later, path)
            }
        }
    }

    /// Tries each length for a wildcard, the longest first.
    fn stretch(&mut self, token: &Token, later: &[Token], path: &'a str) -> bool {
        if *token == Token::Folders {
            let starts = path.rmatch_indices('/').map(|(slash, _)| slash + 1);
            return starts.chain([0]).any(|start| self.matches(later, &path[start..]));
        }
        let mut ends =
            (0..=path.find('/').unwrap_or(path.len())).rev().filter(|&end| path.is_char_boundary(end));
        let Token::Capture(name) = *token else { return ends.any(|end| self.matches(later, &path[end..])) };
        ends.any(|end| {
            self.captured[name] = &path[..end];
            end > 0 && self.matches(later, &path[end..])
        })
    }
}
