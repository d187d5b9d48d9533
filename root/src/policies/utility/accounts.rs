//! What jobs have earned. It is reckoned from when they really ended, whatever the scheduler expected.

use crate::scheduler::{CANCELLED, Core, Job, recall};
use sapwood_protocol::JobId;
use sapwood_schedulers::utility::{Learner, value_after};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const TOTALS: &str = "value-totals-1";
const LEARNER: &str = "value-learner-1";
/// Followed by the job's number.
const RECEIPT: &str = "value-receipt-1/";
/// Older jobs stay in the totals, but `status` no longer says what each earned.
const RECEIPTS_MAX: usize = 10_000;
/// The most that the scheduler takes, and far from making a sum overflow.
const VALUE_MAX: f64 = 1e18;

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub value: f64,
    pub deadline_s: f64,
    /// A Unix time.
    submitted: f64,
}

impl Terms {
    pub fn of(job: &Job) -> Option<Terms> {
        let (value, deadline) = job.plan.settings.value.zip(job.plan.settings.deadline)?;
        Some(Terms {
            value: value.min(VALUE_MAX),
            deadline_s: deadline.as_secs_f64(),
            submitted: job.record.submitted,
        })
    }

    pub fn age_s(self, core: &Core) -> f64 {
        (core.unix_time(core.now) - self.submitted).max(0.0)
    }

    pub fn value_after(self, elapsed_s: f64) -> f64 {
        value_after(self.value, self.deadline_s, elapsed_s)
    }
}

/// Of the jobs that have ended. Cancelled ones do not count.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub earned: f64,
    pub missed: f64,
    pub on_time: u64,
    pub late: u64,
    pub failed: u64,
    pub tasks_stopped: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    pub value: f64,
    pub earned: f64,
    /// How long after its deadline it ended. `None` if it failed.
    pub late_s: Option<f64>,
}

pub struct Accounts {
    pub totals: Totals,
    pub receipts: BTreeMap<JobId, Receipt>,
}

impl Accounts {
    pub fn restore(memos: &BTreeMap<String, Vec<u8>>) -> (Accounts, Learner) {
        let receipt = |name: &String| Some((name.strip_prefix(RECEIPT)?.parse().ok()?, recall(memos, name)));
        let receipts = memos.keys().filter_map(receipt).collect();
        (Accounts { totals: recall(memos, TOTALS), receipts }, recall(memos, LEARNER))
    }

    /// Saved in the batch that ends the job, so that a crash can neither lose it nor count it twice.
    pub fn close(&mut self, core: &mut Core, id: JobId, terms: Terms, learner: &Learner) {
        core.save(LEARNER, learner);
        let Some(record) = core.record(id).filter(|record| record.halted.as_deref() != Some(CANCELLED))
        else {
            return;
        };
        let elapsed_s = record.finished.map_or(terms.age_s(core), |finished| finished - terms.submitted);
        let is_done = record.counts.done == record.total;
        let receipt = Receipt {
            value: terms.value,
            earned: if is_done { terms.value_after(elapsed_s) } else { 0.0 },
            late_s: is_done.then(|| (elapsed_s - terms.deadline_s).max(0.0)),
        };
        self.book(core, receipt, 1);
        core.save(&format!("{RECEIPT}{id}"), &receipt);
        self.receipts.insert(id, receipt);
        if self.receipts.len() > RECEIPTS_MAX
            && let Some((oldest, _)) = self.receipts.pop_first()
        {
            core.save_bytes(&format!("{RECEIPT}{oldest}"), Vec::new());
        }
    }

    /// Takes a job that is retried out of the totals. Returns whether it was in them.
    pub fn reopen(&mut self, core: &mut Core, id: JobId) -> bool {
        let Some(receipt) = self.receipts.remove(&id) else { return false };
        self.book(core, receipt, -1);
        core.save_bytes(&format!("{RECEIPT}{id}"), Vec::new());
        true
    }

    fn book(&mut self, core: &mut Core, receipt: Receipt, sign: i8) {
        let totals = &mut self.totals;
        totals.earned = (totals.earned + f64::from(sign) * receipt.earned).max(0.0);
        totals.missed = (totals.missed + f64::from(sign) * (receipt.value - receipt.earned)).max(0.0);
        let count = match receipt.late_s {
            None => &mut totals.failed,
            Some(late_s) if late_s > 0.0 => &mut totals.late,
            Some(_) => &mut totals.on_time,
        };
        *count = count.saturating_add_signed(sign.into());
        core.save(TOTALS, totals);
    }
}
