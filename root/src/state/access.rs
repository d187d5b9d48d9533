//! Which ticket was made with which, and which are revoked.

use crate::refusal::Refusal;
use std::collections::{BTreeMap, BTreeSet};

const REVOKED_MAX: usize = 100_000;
const MADE_MAX: usize = 100_000;

pub struct Access {
    /// Each maker with each ticket made with it.
    made: BTreeSet<(u64, u64)>,
    revoked: BTreeSet<u64>,
}

impl Access {
    pub fn restore(makers: &BTreeMap<u64, u64>, revoked: BTreeSet<u64>) -> Access {
        Access { made: makers.iter().map(|(&ticket, &maker)| (maker, ticket)).collect(), revoked }
    }

    pub fn revoked(&self) -> &BTreeSet<u64> {
        &self.revoked
    }

    pub fn note_made(&mut self, ticket: u64, maker: u64) -> Result<(), Refusal> {
        if self.revoked.contains(&maker) {
            return Err(Refusal::Revoked);
        }
        if self.made.len() >= MADE_MAX {
            return Err(Refusal::TooManyTickets(MADE_MAX));
        }
        self.made.insert((maker, ticket));
        Ok(())
    }

    /// The ticket, and those made with it however indirectly.
    fn offspring(&self, ticket: u64) -> BTreeSet<u64> {
        let (mut all, mut next) = (BTreeSet::new(), vec![ticket]);
        while let Some(maker) = next.pop() {
            if all.insert(maker) {
                next.extend(self.made.range((maker, 0)..=(maker, u64::MAX)).map(|made| made.1));
            }
        }
        all
    }

    /// `by` is the caller's ticket, unless the caller has every power. Returns those that were not revoked before.
    pub fn revoke(&mut self, ticket: u64, by: Option<u64>) -> Result<Vec<u64>, Refusal> {
        if by.is_some_and(|caller| !self.offspring(caller).contains(&ticket)) {
            return Err(Refusal::NotYourTicket);
        }
        let ended: Vec<u64> = self.offspring(ticket).difference(&self.revoked).copied().collect();
        if self.revoked.len() + ended.len() > REVOKED_MAX {
            return Err(Refusal::TooManyRevoked(REVOKED_MAX));
        }
        self.revoked.extend(&ended);
        Ok(ended)
    }
}
