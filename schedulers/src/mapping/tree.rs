//! A tree that picks a heuristic from the measures. Its printed form is also its file format.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use serde::Serialize;

use super::{Heuristic, MEASURE_NAMES, Measures};

pub(super) const DEPTH_MAX: usize = 40;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Tree {
    /// `pick` was the best for `wins` of the `examples` training matrices that end here.
    Leaf {
        pick: Heuristic,
        wins: usize,
        examples: usize,
    },
    Split {
        measure: &'static str,
        at_most: f64,
        yes: Box<Tree>,
        no: Box<Tree>,
    },
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: expected {expected}")]
pub struct TreeError {
    pub line: usize,
    pub expected: &'static str,
}

impl Tree {
    /// What `sapwood sim map-tree --train` makes with its defaults.
    pub fn built_in() -> &'static Tree {
        static TREE: LazyLock<Tree> =
            LazyLock::new(|| include_str!("built-in.tree").parse().expect("a test parses the built-in tree"));
        &TREE
    }

    pub fn pick(&self, measures: &Measures) -> Heuristic {
        match self {
            Tree::Leaf { pick, .. } => *pick,
            Tree::Split { measure, at_most, yes, no } => {
                let mut named = MEASURE_NAMES.iter().zip(measures.values());
                let holds = named.any(|(name, value)| name == measure && value <= *at_most);
                if holds { yes.pick(measures) } else { no.pick(measures) }
            }
        }
    }

    fn write(&self, out: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        match self {
            Tree::Leaf { pick, wins, examples } => {
                writeln!(out, "{indent}{} wins {wins} of {examples}", pick.name())
            }
            Tree::Split { measure, at_most, yes, no } => {
                writeln!(out, "{indent}if {measure} <= {at_most}")?;
                yes.write(out, depth + 1)?;
                writeln!(out, "{indent}else")?;
                no.write(out, depth + 1)
            }
        }
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(out, 0)
    }
}

impl FromStr for Tree {
    type Err = TreeError;

    fn from_str(text: &str) -> Result<Tree, TreeError> {
        let text = text.to_lowercase();
        let mut parser = Parser { lines: text.lines(), line: 0 };
        let tree = parser.tree(0)?;
        if parser.words().is_empty() { Ok(tree) } else { Err(parser.expected("the end of the tree")) }
    }
}

struct Parser<'a> {
    lines: std::str::Lines<'a>,
    line: usize,
}

impl<'a> Parser<'a> {
    /// Those of the next line that has any.
    fn words(&mut self) -> Vec<&'a str> {
        let lines = self.lines.by_ref().inspect(|_| self.line += 1);
        let mut bare = lines.map(|line| line.split('#').next().unwrap_or("").trim());
        bare.find(|line| !line.is_empty()).unwrap_or("").split_whitespace().collect()
    }

    fn expected(&self, expected: &'static str) -> TreeError {
        TreeError { line: self.line.max(1), expected }
    }

    fn tree(&mut self, depth: usize) -> Result<Tree, TreeError> {
        let words = self.words();
        let unknown = self.expected("a line like `if amc <= 0.2` or `max-min wins 9 of 10`");
        match words[..] {
            ["if", ..] if depth >= DEPTH_MAX => Err(self.expected("a leaf, since the tree is too deep")),
            ["if", measure, "<=", at_most] => {
                let measure = MEASURE_NAMES.into_iter().find(|name| *name == measure);
                let (measure, at_most) = measure.zip(at_most.parse().ok()).ok_or(unknown)?;
                let yes = Box::new(self.tree(depth + 1)?);
                if self.words() != ["else"] {
                    return Err(self.expected("`else`"));
                }
                Ok(Tree::Split { measure, at_most, yes, no: Box::new(self.tree(depth + 1)?) })
            }
            [pick, "wins", wins, "of", examples] => {
                let pick = Heuristic::ALL.into_iter().find(|heuristic| heuristic.name() == pick);
                match (pick, wins.parse(), examples.parse()) {
                    (Some(pick), Ok(wins), Ok(examples)) => Ok(Tree::Leaf { pick, wins, examples }),
                    _ => Err(unknown),
                }
            }
            _ => Err(unknown),
        }
    }
}
