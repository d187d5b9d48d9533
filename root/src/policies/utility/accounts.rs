//! What jobs have earned. It is reckoned from when they really ended, whatever the scheduler expected.

use crate::memo::{Memo, Memos, Receipt, Totals};
use crate::policy::{Decisions, View};
use crate::record::CANCELLED;
use crate::state::Job;
use sapwood_protocol::JobId;
use sapwood_schedulers::utility::{Learner, value_after};
use std::collections::BTreeMap;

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

    pub fn age_s(self, view: &View) -> f64 {
        (view.timing.unix_now() - self.submitted).max(0.0)
    }

    pub fn value_after(self, elapsed_s: f64) -> f64 {
        value_after(self.value, self.deadline_s, elapsed_s)
    }
}

pub struct Accounts {
    pub totals: Totals,
    pub receipts: BTreeMap<JobId, Receipt>,
}

impl Accounts {
    pub fn restore(memos: &Memos) -> (Accounts, Learner) {
        (Accounts { totals: memos.totals, receipts: memos.receipts.clone() }, memos.lessons.clone().into())
    }

    /// Saved in the batch that ends the job, so that a crash can neither lose it nor count it twice.
    pub fn close(&mut self, view: &View, out: &mut Decisions, id: JobId, terms: Terms, learner: &Learner) {
        out.save(Memo::Lessons(Box::new(learner.lessons())));
        let Some(record) = view.jobs.record(id).filter(|record| record.halted.as_deref() != Some(CANCELLED))
        else {
            return;
        };
        let elapsed_s = record.finished.map_or(terms.age_s(view), |finished| finished - terms.submitted);
        let is_done = record.counts.done == record.total;
        let receipt = Receipt {
            value: terms.value,
            earned: if is_done { terms.value_after(elapsed_s) } else { 0.0 },
            late_s: is_done.then(|| (elapsed_s - terms.deadline_s).max(0.0)),
        };
        self.book(out, receipt, 1);
        out.save(Memo::Receipt(id, Some(receipt)));
        self.receipts.insert(id, receipt);
        if self.receipts.len() > RECEIPTS_MAX
            && let Some((oldest, _)) = self.receipts.pop_first()
        {
            out.save(Memo::Receipt(oldest, None));
        }
    }

    /// Takes a job that is retried out of the totals. Returns whether it was in them.
    pub fn reopen(&mut self, out: &mut Decisions, id: JobId) -> bool {
        let Some(receipt) = self.receipts.remove(&id) else { return false };
        self.book(out, receipt, -1);
        out.save(Memo::Receipt(id, None));
        true
    }

    fn book(&mut self, out: &mut Decisions, receipt: Receipt, sign: i8) {
        let totals = &mut self.totals;
        totals.earned = (totals.earned + f64::from(sign) * receipt.earned).max(0.0);
        totals.missed = (totals.missed + f64::from(sign) * (receipt.value - receipt.earned)).max(0.0);
        let count = match receipt.late_s {
            None => &mut totals.failed,
            Some(late_s) if late_s > 0.0 => &mut totals.late,
            Some(_) => &mut totals.on_time,
        };
        *count = count.saturating_add_signed(sign.into());
        out.save(Memo::Totals(*totals));
    }
}
