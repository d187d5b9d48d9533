//! The one thread that asks the root on behalf of all viewers, and remembers the answers for a moment.

use super::{failures, listener, page, prometheus, running};
use crate::watch::snapshot::Snapshot;
use axum::body::Bytes;
use axum::http::StatusCode;
use metrics_exporter_prometheus::PrometheusHandle;
use sapwood_protocol::JobId;
use sapwood_root::{Client, ClientError};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot};

const FRESH_FOR: Duration = Duration::from_millis(1500);
const KEPT_MAX: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    Overview,
    Metrics,
    /// With the failures after the task with this number.
    Job {
        job: JobId,
        after: u32,
    },
}

/// Why a viewer gets no page.
#[derive(Debug, thiserror::Error)]
pub enum RenderError {
    #[error(transparent)]
    Root(#[from] ClientError),
    #[error("too many viewers")]
    Busy,
}

impl RenderError {
    pub fn status(&self) -> StatusCode {
        match self {
            RenderError::Root(ClientError::Invalid(_)) => StatusCode::NOT_FOUND,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

type Answer = Result<Bytes, RenderError>;

#[derive(Clone)]
pub struct Renderer(mpsc::Sender<(Topic, oneshot::Sender<Answer>)>);

impl Renderer {
    pub fn start(
        client: Client,
        counters: PrometheusHandle,
        token: Option<String>,
    ) -> std::io::Result<Renderer> {
        let (sender, mut questions) =
            mpsc::channel::<(Topic, oneshot::Sender<Answer>)>(listener::CONNECTIONS_MAX);
        std::thread::Builder::new().name("page".into()).spawn(move || {
            let client = Arc::new(client);
            let (mut snapshots, mut bodies) = (Cache::default(), Cache::default());
            while let Some((topic, viewer)) = questions.blocking_recv() {
                if viewer.is_closed() {
                    continue;
                }
                let mut snapshot = || snapshots.get((), || Snapshot::take(&client).map(Rc::new));
                let body = match topic {
                    Topic::Overview => {
                        snapshot().map(|snapshot| page::overview(&snapshot, token.as_deref()).into())
                    }
                    Topic::Metrics => {
                        snapshot().map(|snapshot| (counters.render() + &prometheus::render(&snapshot)).into())
                    }
                    Topic::Job { job, after } => bodies.get(topic, || {
                        let failures = failures::find(&client, job, after)?;
                        let running = running::find(&client, &failures.job)?;
                        Ok(Bytes::from(page::job(&failures, &running, token.as_deref())))
                    }),
                };
                let _ = viewer.send(body.map_err(RenderError::Root));
            }
        })?;
        Ok(Renderer(sender))
    }

    pub async fn ask(&self, topic: Topic) -> Answer {
        let (viewer, answer) = oneshot::channel();
        let _ = self.0.try_send((topic, viewer));
        answer.await.unwrap_or(Err(RenderError::Busy))
    }
}

struct Cache<K, V>(VecDeque<(K, Instant, V)>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Cache(VecDeque::new())
    }
}

impl<K: PartialEq, V: Clone> Cache<K, V> {
    fn get(&mut self, key: K, make: impl FnOnce() -> Result<V, ClientError>) -> Result<V, ClientError> {
        self.0.retain(|(_, made, _)| made.elapsed() < FRESH_FOR);
        if let Some((.., value)) = self.0.iter().find(|(kept, ..)| *kept == key) {
            return Ok(value.clone());
        }
        let value = make()?;
        self.0.truncate(KEPT_MAX - 1);
        // Timed from the end, so that those who queued behind a slow answer share it.
        self.0.push_front((key, Instant::now(), value.clone()));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_shared_while_it_is_fresh_and_few_are_kept() {
        let far_ahead = Instant::now() + Duration::from_secs(3600);
        let mut cache =
            Cache(VecDeque::from([(0, far_ahead, "kept"), (1, Instant::now() - FRESH_FOR, "old")]));
        assert_eq!(cache.get(0, || Ok("new")).unwrap(), "kept");
        assert_eq!(cache.get(1, || Ok("new")).unwrap(), "new");
        (2..100).for_each(|key| _ = cache.get(key, || Ok("")));
        assert!(cache.0.len() <= KEPT_MAX);
    }
}
