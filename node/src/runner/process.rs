//! The life of a task that has its own process.

use super::child::Child;
use super::context::{Context, Control};
use super::flag::{Flag, until};
use super::folder::Folder;
use super::outputs::{self, Gathered};
use super::{Fault, Finished, Launch};
use sapwood_protocol::{End, Outcome};
use std::sync::Arc;

const NO_SPACE: &[u8] = b"No space left on device";

pub async fn run(
    context: &Arc<Context>,
    launch: &Launch,
    gpus: Option<&str>,
    control: &Control,
) -> Result<Finished, Fault> {
    let folder = Folder::prepare(context, launch).await?;
    let outcome = match supervise(context, launch, &folder, gpus, control).await {
        Ok(outcome) => outcome,
        Err(fault) => {
            folder.release(context).await;
            return Err(fault);
        }
    };
    let mut finished = Finished { id: launch.id, outcome, ..Finished::default() };
    let own_failure = matches!(finished.outcome.end, End::Exited(1..) | End::Signalled(_));
    let untouched = folder.is_untouched();
    // Before anything is deleted. A task that exits 0 on a full disk may have left a cut file.
    if launch.spec.cwd.is_none() && (own_failure || !untouched && finished.outcome.succeeded()) {
        let complained =
            own_failure && control.stderr.tail(4096).windows(NO_SPACE.len()).any(|w| w == NO_SPACE);
        if let Some(cause) = context.scratch.fullness(complained) {
            finished.outcome.end = End::NodeFault(cause);
        }
    }
    let nothing_left = untouched && launch.spec.outputs.is_empty();
    if nothing_left
        || launch.spec.cwd.is_some()
        || matches!(finished.outcome.end, End::Stopped | End::NodeFault(_))
    {
        folder.release(context).await;
    } else {
        let spec = launch.spec.clone();
        let gather = move |context: &Context| {
            let gathered = outputs::gather(context, &folder, &spec);
            folder.remove(context);
            Ok(gathered)
        };
        let gathered = context.file_work(gather).await.unwrap_or_else(Gathered::failed);
        super::inputs::expire_later(context);
        gathered.add_to(&mut finished, &control.stderr);
    }
    take_logs(context, control, &mut finished).await;
    Ok(finished)
}

/// Moves both logs into the outcome. A log that could not be kept makes it the node's fault.
pub async fn take_logs(context: &Arc<Context>, control: &Control, finished: &mut Finished) {
    let Finished { outcome, staged, .. } = finished;
    for (log, content) in [(&control.stdout, &mut outcome.stdout), (&control.stderr, &mut outcome.stderr)] {
        match log.take(context, staged).await {
            Ok(taken) => *content = taken,
            Err(fault) => outcome.end = fault.finish(finished.id).outcome.end,
        }
    }
}

async fn supervise(
    context: &Arc<Context>,
    launch: &Launch,
    folder: &Folder,
    gpus: Option<&str>,
    control: &Control,
) -> Result<Outcome, Fault> {
    let (mut child, pipes) = Child::start(context, launch, folder, gpus, &control.stop).await?;
    let (quiet, over) = (Flag::default(), Flag::default());
    let read_logs = async {
        tokio::join!(
            control.stdout.fill(context, &pipes.stdout, &over, &control.stop),
            control.stderr.fill(context, &pipes.stderr, &over, &control.stop)
        );
        quiet.raise();
    };
    let wait = async {
        let started = child.started;
        let deadline = launch.spec.timeout.and_then(|limit| started.checked_add(limit));
        let cut_short = tokio::select! {
            biased;
            () = child.ended() => None,
            () = control.stop.raised() => Some(End::Stopped),
            () = until(deadline) => Some(End::TimedOut),
        };
        let elapsed = started.elapsed();
        let exit = child.finish(&quiet).await;
        over.raise();
        Outcome {
            elapsed,
            cpu: exit.cpu,
            peak_memory: exit.peak_memory,
            ..Outcome::of(cut_short.unwrap_or(exit.end))
        }
    };
    Ok(tokio::join!(biased; read_logs, wait).1)
}
