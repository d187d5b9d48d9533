//! `/metrics`: the process's counters, and figures of the jobs and nodes that there are now.

use crate::watch::snapshot::Snapshot;
use metrics::{Label, counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

/// What the other crates count.
const COUNTERS: &[(&str, &str)] = &[
    ("sapwood_tasks_done_total", "Tasks that have succeeded."),
    ("sapwood_tasks_failed_total", "Tasks that have failed for good."),
    ("sapwood_attempts_lost_total", "Attempts that were given up with their node."),
    ("sapwood_bytes_sent_total", "Bytes of files that the root has sent to its children."),
    ("sapwood_bytes_received_total", "Bytes of files that the root has received from its children."),
    ("sapwood_journal_commits_total", "Transactions written to the journal."),
    ("sapwood_refusals_total", "Connections that the root has refused."),
];

pub fn install_counters() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().install_recorder()?;
    for &(name, help) in COUNTERS {
        describe_counter!(name, help);
        // Prometheus sees no rise in a counter that starts at 1.
        counter!(name).increment(0);
    }
    Ok(handle)
}

/// The exporter takes a pair of backslashes for one that is escaped already.
fn label(name: &'static str, value: &str) -> Label {
    Label::new(name, value.replace('\\', r"\\"))
}

fn set(name: &'static str, help: &'static str, labels: &[Label], value: impl Into<Option<f64>>) {
    if let Some(value) = value.into() {
        describe_gauge!(name, help);
        gauge!(name, labels.to_vec()).set(value);
    }
}

fn record(snapshot: &Snapshot) {
    let (tree, flag) = (&snapshot.tree, |is: bool| f64::from(u8::from(is)));
    set("sapwood_build_info", "The root's version.", &[label("version", env!("CARGO_PKG_VERSION"))], 1.0);
    set("sapwood_rate_tasks_per_second", "The pool's recent rate.", &[], tree.rate);
    set("sapwood_bound_tasks_per_second", "The most that the links and nodes allow.", &[], tree.bound);
    set(
        "sapwood_nodes",
        "Connected nodes, without the root.",
        &[],
        tree.nodes.len().saturating_sub(1) as f64,
    );
    set("sapwood_nodes_lost", "Nodes that are listed as lost.", &[], tree.lost.len() as f64);
    set("sapwood_slots", "Slots of the whole pool.", &[], snapshot.slots() as f64);
    set("sapwood_tasks_waiting", "Tasks that have not started.", &[], snapshot.waiting as f64);
    set("sapwood_tasks_running", "Tasks that are running.", &[], snapshot.running as f64);
    for job in &snapshot.jobs {
        // Prometheus keeps the label `job` for itself.
        let of_job = [label("job_id", &job.job.to_string()), label("name", &job.name)];
        let counts = [job.waiting, job.running, job.done, job.failed, job.cancelled];
        for (state, tasks) in ["waiting", "running", "done", "failed", "cancelled"].into_iter().zip(counts) {
            let labels = [&of_job[..], &[label("state", state)]].concat();
            set("sapwood_job_tasks", "A job's tasks in each state.", &labels, f64::from(tasks));
        }
        set("sapwood_job_stuck", "1 if a job must wait until the pool changes.", &of_job, flag(job.stuck));
    }
    for node in &tree.nodes {
        let labels = [label("node", &node.name), label("site", node.site.as_deref().unwrap_or(""))];
        let bandwidth = node.bandwidth_bit_s.map(|bits| bits / 8.0);
        set("sapwood_node_slots", "A node's slots.", &labels, node.slots as f64);
        set("sapwood_node_tasks_running", "Tasks that run on a node.", &labels, f64::from(node.running));
        set("sapwood_node_link_bytes_per_second", "The measured speed of a node's link.", &labels, bandwidth);
        set("sapwood_node_rtt_seconds", "The round trip to a node's parent.", &labels, node.rtt_s);
        set("sapwood_node_bound_tasks_per_second", "A node's share of the bound.", &labels, node.bound);
        set(
            "sapwood_node_link_loss_ratio",
            "The share of packets that a node's link loses.",
            &labels,
            node.loss,
        );
        set("sapwood_node_silent", "1 if a node does not answer.", &labels, flag(node.silent));
        set("sapwood_node_draining", "1 if a node is about to leave.", &labels, flag(node.draining));
        set("sapwood_node_paused", "1 if a node has trouble.", &labels, flag(node.trouble.is_some()));
        counter!("sapwood_node_tasks_done_total", labels.to_vec()).absolute(node.done);
    }
    describe_counter!("sapwood_node_tasks_done_total", "Tasks that have succeeded on a node.");
}

/// With a new recorder each time, so that nodes that have left and jobs that are forgotten go with it.
pub fn render(snapshot: &Snapshot) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || record(snapshot));
    recorder.handle().render()
}
