//! Something that happens once, and can be waited for.

use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::Notify;

#[derive(Default)]
pub struct Latch {
    is_set: AtomicBool,
    waiters: Notify,
}

impl Latch {
    pub fn set(&self) {
        self.is_set.store(true, Ordering::SeqCst);
        self.waiters.notify_waiters();
    }

    pub fn is_set(&self) -> bool {
        self.is_set.load(Ordering::SeqCst)
    }

    pub async fn wait(&self) {
        let notified = self.waiters.notified();
        if !self.is_set() {
            notified.await;
        }
    }
}

/// Never returns if there is no deadline.
pub async fn until(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
