//! Amounts of named things, such as `cpu=8,gpu=2,mem=64GB`: what a node offers and what a task needs.

use crate::units::{self, UnitError};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

pub const CPU: &str = "cpu";
pub const GPU: &str = "gpu";
/// Counted in bytes. It limits tasks, but is not a kind of slot.
pub const MEMORY: &str = "mem";
/// Amounts are kept in thousandths, so that tasks can share a GPU.
pub const WHOLE: u64 = 1000;
const NAMES_MAX: usize = 32;
const COUNT_MAX: f64 = 1e6;

/// Thousandths by name, in order of name. An absent name is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slots(pub(crate) Vec<(String, u64)>);

impl Slots {
    pub fn cpus(count: u64) -> Slots {
        let mut slots = Slots::default();
        slots.set(CPU, count.saturating_mul(WHOLE));
        slots
    }

    /// In thousandths.
    pub fn get(&self, name: &str) -> u64 {
        self.iter().find(|(known, _)| *known == name).map_or(0, |(_, amount)| amount)
    }

    pub fn set(&mut self, name: &str, thousandths: u64) {
        match self.0.binary_search_by(|(known, _)| known.as_str().cmp(name)) {
            Ok(at) => self.0[at].1 = thousandths,
            Err(at) => self.0.insert(at, (name.to_owned(), thousandths)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// Thousandths of a slot of any kind; memory does not count.
    pub fn slot_total(&self) -> u64 {
        self.iter().filter(|(name, _)| *name != MEMORY).fold(0, |sum, (_, amount)| sum.saturating_add(amount))
    }

    /// These as a task's needs: one `cpu` is added unless some kind of slot is named.
    pub fn as_needs(mut self) -> Slots {
        if self.slot_total() == 0 {
            self.set(CPU, WHOLE);
        }
        self.0.retain(|(_, amount)| *amount > 0);
        self
    }

    /// Slots that a user gave, with the machine's memory unless they name an amount or only relay.
    pub fn with_memory_of(mut self, machine: &Slots) -> Slots {
        if self.slot_total() > 0 && self.iter().all(|(name, _)| name != MEMORY) {
            self.set(MEMORY, machine.get(MEMORY));
        }
        self
    }

    /// How many tasks with these needs fit side by side. Needs of nothing never fit.
    pub fn room_for(&self, needs: &Slots) -> u64 {
        needs.iter().filter_map(|(name, need)| self.get(name).checked_div(need)).min().unwrap_or(0)
    }

    pub fn fits(&self, needs: &Slots) -> bool {
        self.room_for(needs) > 0
    }

    pub fn add(&mut self, other: &Slots) {
        other.iter().for_each(|(name, amount)| self.set(name, self.get(name).saturating_add(amount)));
    }

    /// Stops at 0.
    pub fn subtract(&mut self, other: &Slots) {
        self.0.iter_mut().for_each(|(name, amount)| *amount = amount.saturating_sub(other.get(name)));
    }

    pub fn times(&self, count: u64) -> Slots {
        Slots(self.0.iter().map(|(name, amount)| (name.clone(), amount.saturating_mul(count))).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SlotsError {
    #[error("no slots are given; write them like 8 or cpu=4,gpu=1,mem=16GB")]
    Empty,
    #[error("`{0}` has no usable name; write it like cpu=4,gpu=1,mem=16GB")]
    Name(String),
    #[error("`{0}` is given twice")]
    Twice(String),
    #[error("more than {NAMES_MAX} kinds of slot")]
    TooMany,
    #[error("`{0}` needs a count from 0 to {COUNT_MAX}, as in cpu=4 or gpu=0.5")]
    Count(String),
    #[error("mem={0} needs a unit, such as MB or GB")]
    BareMemory(String),
    #[error(transparent)]
    Memory(#[from] UnitError),
}

impl FromStr for Slots {
    type Err = SlotsError;

    fn from_str(text: &str) -> Result<Slots, SlotsError> {
        let mut slots = Slots::default();
        for part in text.split([',', ';']).map(str::trim).filter(|part| !part.is_empty()) {
            let (name, amount) = part.split_once('=').unwrap_or((CPU, part));
            let name = match name.trim().to_lowercase().as_str() {
                "cpus" | "cores" => CPU.to_owned(),
                "gpus" => GPU.to_owned(),
                "memory" => MEMORY.to_owned(),
                other => other.to_owned(),
            };
            if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
                return Err(SlotsError::Name(part.to_owned()));
            }
            if slots.iter().any(|(known, _)| known == name) {
                return Err(SlotsError::Twice(name));
            }
            if slots.0.len() == NAMES_MAX {
                return Err(SlotsError::TooMany);
            }
            let thousandths = if name == MEMORY { memory(amount)? } else { count(amount, part)? };
            slots.set(&name, thousandths);
        }
        if slots.0.is_empty() {
            return Err(SlotsError::Empty);
        }
        Ok(slots)
    }
}

fn memory(amount: &str) -> Result<u64, SlotsError> {
    if amount.trim().parse::<f64>().is_ok_and(|bytes| bytes != 0.0) {
        return Err(SlotsError::BareMemory(amount.trim().to_owned()));
    }
    Ok(units::parse_size(amount)?.saturating_mul(WHOLE))
}

fn count(amount: &str, part: &str) -> Result<u64, SlotsError> {
    match amount.trim().parse::<f64>() {
        Ok(count) if count == 0.0 || (0.001..=COUNT_MAX).contains(&count) => {
            Ok((count * WHOLE as f64).round() as u64)
        }
        _ => Err(SlotsError::Count(part.to_owned())),
    }
}

impl fmt::Display for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |(name, amount): (&str, u64)| match name {
            MEMORY => format!("{name}={}", units::show_size(amount / WHOLE).replace(' ', "")),
            _ => format!("{name}={}", amount as f64 / WHOLE as f64),
        };
        let parts: Vec<String> = self.iter().filter(|(_, amount)| *amount > 0).map(show).collect();
        f.pad(&if parts.is_empty() { "0".to_owned() } else { parts.join(",") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(text: &str) -> Slots {
        text.parse().unwrap()
    }

    #[test]
    fn the_scarcest_thing_limits_the_room() {
        let node = slots("cpu=8, GPU=2, mem=64GB");
        assert_eq!(node.room_for(&slots("2")), 4);
        assert_eq!(node.room_for(&slots("gpu=0.5")), 4);
        assert_eq!(node.room_for(&slots("cpu=1,mem=30GB")), 2);
        assert_eq!(node.room_for(&slots("licence=1")), 0);
    }

    #[test]
    fn needs_take_a_cpu_unless_they_name_a_slot() {
        assert_eq!(slots("mem=1GB").as_needs().to_string(), "cpu=1,mem=1GB");
        assert_eq!(slots("gpu=1").as_needs().to_string(), "gpu=1");
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "cpu=-1", "cpu=nan", "cpu=1,cpu=2", "=3", "mem=16", "lots"] {
            assert!(text.parse::<Slots>().is_err(), "{text}");
        }
    }
}
