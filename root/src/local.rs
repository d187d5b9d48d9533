//! Calls into the root from other threads of its process.

use crate::api::{Reply, Request};
use crate::service::Service;
use sapwood_client::{ClientError, LocalRoot};
use std::sync::Arc;
use tokio::runtime::Handle;

#[derive(Clone)]
pub struct Local {
    pub service: Arc<Service>,
    pub runtime: Handle,
}

impl Local {
    /// Runs the work on the root's thread.
    pub fn wait_for<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, ClientError> {
        let (sender, receiver) = std::sync::mpsc::sync_channel(1);
        self.runtime.spawn(async move { sender.send(work.await).ok() });
        receiver.recv().map_err(|_| ClientError::unable("root_stopping", "the root has stopped"))
    }
}

impl LocalRoot for Local {
    fn answer(&self, request: Request) -> Result<Reply, ClientError> {
        let service = self.service.clone();
        self.wait_for(async move { service.answer(request, None).await })
    }
}
