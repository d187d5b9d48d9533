//! Placeholders in a shell script.
//!
//! Items are never pasted into the script. Each is assigned to a variable in front of it, and the script
//! refers to the variable. The scanner here only picks the spelling that makes the reference one word, so
//! even a script that it misreads cannot make the shell parse an item.

use crate::error::{PlanError, refuse};
use crate::limits::COMMAND_MAX;
use crate::source::{Items, Source};
use crate::template::{Field, Part, Template, Value};
use rustc_hash::FxHashMap;
use sapwood_protocol::text::shell_word;
use std::collections::VecDeque;
use std::ops::Range;

/// What surrounds a place in a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Context {
    Plain,
    Parentheses,
    Backticks,
    Single,
    /// Bash's `$'…'`.
    Escaping,
    Double,
    Arithmetic,
    Comment,
    HereDocument,
    QuotedHereDocument,
}

#[derive(Clone, Debug)]
pub(crate) struct Script {
    /// Bash with `-euo pipefail`, and not `sh`.
    pub strict: bool,
    pub template: Template,
    /// One for each placeholder.
    pub contexts: Vec<Context>,
}

impl Script {
    pub fn new(mut template: Template, strict: bool, sources: &[Source]) -> Result<Script, PlanError> {
        let mut scanner = Scanner::default();
        let mut contexts = Vec::new();
        let (mut starts_word, parts) = (true, template.0.len());
        for (at, part) in template.0.iter_mut().enumerate() {
            match part {
                Part::Text(text) => {
                    // A backslash before a placeholder would escape our quote; make it stand for itself.
                    if scanner.scan(text) && at + 1 < parts {
                        text.push('\\');
                    }
                    starts_word = text.trim_end_matches(['"', '\'']).ends_with([' ', '\t', '\n']);
                }
                Part::Field(field) => {
                    if scanner.context() == Context::QuotedHereDocument {
                        refuse!(
                            BadOption,
                            "a placeholder cannot be filled in a here-document whose end word is quoted; \
                             drop the quotes, or write {{{{…}}}} for plain braces"
                        );
                    }
                    if std::mem::take(&mut starts_word) {
                        *field = field.starting_word(sources);
                    }
                    scanner.in_word = true;
                    contexts.push(scanner.context());
                }
            }
        }
        Ok(Script { strict, template, contexts })
    }

    /// The placeholders inside `$((…))`, where bash would evaluate anything but a number.
    pub fn arithmetic_fields(&self) -> impl Iterator<Item = &Field> {
        let placed = self.template.fields().zip(&self.contexts);
        placed.filter(|(_, context)| **context == Context::Arithmetic).map(|(field, _)| field)
    }

    /// Whether each item stands as a word of its own outside quotes, so that several can take its place.
    pub fn has_bare_items(&self) -> bool {
        let (parts, mut contexts) = (&self.template.0, self.contexts.iter());
        let parts_words = |part: Option<&Part>, edge: fn(&str) -> Option<char>, others: &str| match part {
            Some(Part::Text(text)) => edge(text).is_some_and(|c| c.is_whitespace() || others.contains(c)),
            other => other.is_none(),
        };
        (0..parts.len()).all(|at| {
            let Part::Field(field) = &parts[at] else { return true };
            let is_code = matches!(
                contexts.next(),
                Some(Context::Plain | Context::Parentheses | Context::Backticks | Context::Comment)
            );
            field.value == Value::TaskNumber
                || (is_code
                    && parts_words(parts[..at].last(), |text| text.chars().next_back(), "(;&|")
                    && parts_words(parts.get(at + 1), |text| text.chars().next(), ");&|`<>"))
        })
    }

    pub fn argv(&self, items: Items) -> Vec<String> {
        let mut script = String::new();
        let mut assigned: FxHashMap<Field, Range<usize>> = FxHashMap::default();
        let (mut contexts, mut variables) = (self.contexts.iter(), 0);
        let body = self.template.render_with(|field| {
            let numbers = assigned.entry(*field).or_insert_with(|| {
                let first = variables + 1;
                for items in field.spread(items) {
                    variables += 1;
                    if script.len() <= COMMAND_MAX {
                        script += &format!("sapwood_{variables}={}; ", shell_word(&field.text(items)));
                    }
                }
                first..variables + 1
            });
            let name = format!("sapwood_{}", numbers.start);
            match contexts.next() {
                Some(Context::Single) => format!("'\"${name}\"'"),
                Some(Context::Escaping) => format!("'\"${name}\"$'"),
                // One word with or without quotes around it, should a `case` pattern have misled the scanner.
                Some(Context::Double) => format!("${{{name}+\"${name}\"}}"),
                Some(Context::Arithmetic | Context::HereDocument) => format!("${{{name}}}"),
                _ => numbers.clone().map(|at| format!("\"$sapwood_{at}\"")).collect::<Vec<_>>().join(" "),
            }
            .into()
        });
        let shell: &[&str] = if self.strict { &["bash", "-euo", "pipefail", "-c"] } else { &["sh", "-c"] };
        shell.iter().map(|&word| word.to_owned()).chain([script + &body]).collect()
    }

    /// The script as a person would write it for these items.
    pub fn shown(&self, items: Items) -> String {
        let mut contexts = self.contexts.iter();
        self.template.render_with(|field| {
            let text = field.text(items);
            let word = shell_word(&text);
            match contexts.next() {
                _ if field.spread(items).nth(1).is_some() => {
                    let words = field.spread(items).map(|items| shell_word(&field.text(items)).into_owned());
                    words.collect::<Vec<_>>().join(" ").into()
                }
                _ if word == text => text,
                Some(Context::HereDocument) => text,
                Some(Context::Single) => text.replace('\'', r"'\''").into(),
                Some(Context::Escaping) => format!("'{word}$'").into(),
                Some(Context::Double) => format!("\"{word}\"").into(),
                _ => word.into_owned().into(),
            }
        })
    }
}

#[derive(Default)]
struct Scanner {
    open: Vec<Context>,
    /// The end word of each here-document that is announced or open, and whether it is quoted.
    documents: VecDeque<(String, bool)>,
    /// How many of `open` are [`Context::HereDocument`].
    here_documents: usize,
    in_word: bool,
}

impl Scanner {
    fn context(&self) -> Context {
        self.open.last().copied().unwrap_or(Context::Plain)
    }

    /// Reads on. True if the text ends in a backslash that escapes what follows.
    fn scan(&mut self, text: &str) -> bool {
        let mut rest = text;
        while let Some(c) = rest.chars().next() {
            let literal = [Context::Single, Context::Comment, Context::QuotedHereDocument];
            let used = if c == '\\' && !literal.contains(&self.context()) {
                let Some(escaped) = rest[1..].chars().next() else { return true };
                self.in_word = true;
                1 + escaped.len_utf8()
            } else {
                let used = self.step(c, rest);
                self.in_word = !" \t\n;&|(".contains(c);
                used
            };
            rest = &rest[used..];
        }
        false
    }

    /// Takes the token at the start of `rest`, whose first character is `c`, and gives its length.
    fn step(&mut self, c: char, rest: &str) -> usize {
        let context = self.context();
        let is_code = matches!(context, Context::Plain | Context::Parentheses | Context::Backticks);
        match (context, c) {
            (Context::Single | Context::Escaping, '\'')
            | (Context::Double, '"')
            | (Context::Backticks, '`')
            | (Context::Parentheses, ')') => self.close(1),
            (Context::Arithmetic, ')') => self.close(1),
            (Context::Comment, '\n') => self.close(0),
            (Context::HereDocument | Context::QuotedHereDocument, '\n') => {
                let line = rest[1..].split('\n').next().unwrap_or("");
                if self.documents.front().is_some_and(|(end, _)| end == line.trim_start_matches('\t')) {
                    self.documents.pop_front();
                    return self.close(1 + line.len());
                }
                1
            }
            (Context::Single | Context::Escaping | Context::Comment | Context::QuotedHereDocument, _) => {
                c.len_utf8()
            }
            _ if rest.starts_with("$((") || (is_code && rest.starts_with("((")) => {
                self.open.push(Context::Arithmetic);
                self.enter(Context::Arithmetic, if c == '$' { 3 } else { 2 })
            }
            _ if rest.starts_with("$(") => self.enter(Context::Parentheses, 2),
            (_, '`') => self.enter(Context::Backticks, 1),
            (Context::Arithmetic, '(') => self.enter(Context::Arithmetic, 1),
            _ if !is_code => c.len_utf8(),
            _ if rest.starts_with("$'") => self.enter(Context::Escaping, 2),
            _ if rest.starts_with("<<<") => 3,
            _ if rest.starts_with("<<") => self.announce_document(rest),
            (_, '\'') => self.enter(Context::Single, 1),
            (_, '"') => self.enter(Context::Double, 1),
            (_, '(') => self.enter(Context::Parentheses, 1),
            (_, '#') if !self.in_word => self.enter(Context::Comment, 1),
            (_, '\n') => match self.documents.front() {
                _ if self.here_documents > 0 => 1,
                Some((_, true)) => self.enter(Context::QuotedHereDocument, 0),
                Some((_, false)) => self.enter(Context::HereDocument, 0),
                None => 1,
            },
            _ => c.len_utf8(),
        }
    }

    fn enter(&mut self, context: Context, length: usize) -> usize {
        self.open.push(context);
        self.here_documents += usize::from(context == Context::HereDocument);
        length
    }

    fn close(&mut self, length: usize) -> usize {
        self.here_documents -= usize::from(self.open.pop() == Some(Context::HereDocument));
        length
    }

    fn announce_document(&mut self, rest: &str) -> usize {
        let tail = rest[2..].trim_start_matches('-').trim_start_matches([' ', '\t']);
        let word = tail.split(|c| " \t\n;&|<>()".contains(c)).next().unwrap_or("");
        let end = word.replace(['\'', '"', '\\'], "");
        let quoted = end != word;
        self.documents.push_back((end, quoted));
        rest.len() - tail.len() + word.len()
    }
}
