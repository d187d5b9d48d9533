//! Format 1 is bare bincode of these types. They never change, and name no type from elsewhere.

use serde::Deserialize;
use std::time::Duration;

#[derive(Deserialize)]
pub struct Submission {
    pub plan: Plan,
    pub files: Vec<([u8; 32], u64)>,
}

#[derive(Deserialize)]
pub struct Plan {
    pub name: String,
    pub settings: JobSettings,
    pub steps: Vec<Step>,
    pub workflow: bool,
    pub inputs: Inputs,
    pub parents: Lists,
    pub _children: Lists,
}

#[derive(Deserialize)]
pub struct JobSettings {
    pub priority: i32,
    pub max_failures: Option<u32>,
    pub policy: Option<String>,
    pub map: Option<String>,
    pub value: Option<f64>,
    pub deadline: Option<Duration>,
    pub preemptible: bool,
}

#[derive(Deserialize)]
pub struct Step {
    pub name: String,
    pub first: u32,
    pub count: u32,
    pub settings: StepSettings,
    pub sources: Vec<Source>,
    pub command: Command,
    pub env: Vec<(String, Vec<Part>)>,
    pub inputs: Vec<PathTemplate>,
    pub outputs: Vec<PathTemplate>,
    pub shared_groups: Vec<u32>,
    pub own_groups: Lists,
}

#[derive(Deserialize)]
pub struct StepSettings {
    pub needs: Vec<(String, u64)>,
    pub on: Vec<String>,
    pub cwd: Option<String>,
    pub retries: u32,
    pub retry_delay: Duration,
    pub timeout: Option<Duration>,
    pub estimate: Option<Duration>,
    pub priority: i32,
    pub speculate: bool,
    pub persistent: bool,
    pub wide: Option<Wide>,
}

#[derive(Deserialize)]
pub struct Wide {
    pub width: u32,
    pub min_width: Option<u32>,
    pub cross_site: bool,
    pub site: Option<String>,
    pub leader_only: bool,
}

#[derive(Deserialize)]
pub struct Inputs {
    pub paths: Texts,
    pub files: Vec<u32>,
    pub group_ends: Vec<u32>,
    pub sizes: Vec<u64>,
    pub executable: Vec<bool>,
}

#[derive(Deserialize)]
pub enum Source {
    Range { start: i64, step: i64, count: u32, digits: u8 },
    Lines(Texts),
    Files(Table),
    Rows(Table),
}

#[derive(Deserialize)]
pub struct Table {
    pub names: Vec<String>,
    pub cells: Texts,
}

#[derive(Deserialize)]
pub enum Command {
    Words(Vec<Vec<Part>>),
    Script { strict: bool, template: Vec<Part>, contexts: Vec<Context> },
    Rehearsal { output_bytes: u64 },
}

#[derive(Deserialize)]
pub enum Context {
    Plain,
    Parentheses,
    Backticks,
    Single,
    Escaping,
    Double,
    Arithmetic,
    Comment,
    HereDocument,
    QuotedHereDocument,
}

#[derive(Deserialize)]
pub struct PathTemplate {
    pub template: Vec<Part>,
    pub is_glob: bool,
}

#[derive(Deserialize)]
pub enum Part {
    Text(String),
    Field { value: Value, cut: Cut, guard_dash: bool },
}

#[derive(Deserialize)]
pub enum Value {
    TaskNumber,
    Item { source: usize },
    Cell { source: usize, column: usize },
}

#[derive(Deserialize)]
pub enum Cut {
    Whole,
    NoExtension,
    BaseName,
    Stem,
    Folder,
}

#[derive(Deserialize)]
pub struct Texts {
    pub text: String,
    pub ends: Vec<u32>,
}

#[derive(Deserialize)]
pub struct Lists {
    pub values: Vec<u32>,
    pub ends: Vec<u32>,
}
