//! Blocking work, on a bounded number of threads.

use super::fault::Fault;
use tokio::sync::Semaphore;

pub struct Threads(Semaphore);

impl Threads {
    pub fn new(most: usize) -> Threads {
        Threads(Semaphore::new(most))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Fault> {
        let _turn = self.0.acquire().await;
        let done = tokio::task::spawn_blocking(work).await;
        done.map_err(|error| Fault::Node(format!("file work was cut short: {error}")))
    }
}
