//! Exit codes, and which error gets which.

use crate::output::note;
use sapwood_node::NodeError;
use sapwood_root::ClientError;
use sapwood_transport::NetError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    TaskFailed = 1,
    BadInput = 2,
    Unreachable = 3,
    Interrupted = 130,
    /// What a shell reports of a program that wrote to a closed pipe.
    BrokenPipe = 141,
}

/// There is no root to talk to.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoRoot(pub String);

fn of_net(error: &NetError) -> Exit {
    if matches!(error, NetError::Bind { .. }) { Exit::BadInput } else { Exit::Unreachable }
}

/// Prints the error, and says how to exit.
pub fn report(error: &anyhow::Error) -> Exit {
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return Exit::BrokenPipe;
    }
    note(format_args!("{error:#}"));
    // A download fails as the writer that it feeds would.
    let in_download =
        error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
    match (error.downcast_ref().or(in_download), error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientError::Net(error)), ..) | (_, Some(NodeError::Net(error)), _) | (.., Some(error)) => {
            of_net(error)
        }
        (Some(ClientError::Unable(_)), ..) => Exit::Unreachable,
        _ if error.is::<NoRoot>() => Exit::Unreachable,
        _ => Exit::BadInput,
    }
}
