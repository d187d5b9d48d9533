//! A run as JSON.

use super::run::{Run, ratio};
use serde_json::{Value, json};

impl Run {
    pub fn to_json(&self) -> Value {
        let (tree, done, rates) = (self.steady_tree(), self.done(), self.rates());
        let bound = tree.bound();
        let name = |at: usize| &self.topology.nodes[at].name;
        let node = |at: usize| {
            let [transfer, rtt] = self.link_times(&tree, at);
            json!({
                "name": tree.nodes[at].name, "parent": tree.nodes[at].parent.map(name),
                "done": done[at], "interruptions": self.nodes[at].interruptions,
                "rate": rates[at], "bound": bound.shares[at].rate, "limit": bound.shares[at].limit.to_string(),
                "configured_transfer_s": transfer[0], "transfer_s": transfer[1],
                "configured_rtt_s": rtt[0], "rtt_s": rtt[1],
            })
        };
        let phases = self.phases();
        let changes = self.topology.changes.iter().zip(&phases[1..]).zip(self.settling_s());
        let changes = changes.map(|((change, phase), settled_s)| {
            json!({
                "after": change.after, "node": change.becomes.name, "at_s": phase.from_s,
                "bound": phase.bound, "settled_s": settled_s,
            })
        });
        let moves = self.moves.iter().map(
            |it| json!({"at_s": it.at_s, "node": name(it.node), "parent": name(it.parent), "why": it.why}),
        );
        let mut document = json!({
            "bound": self.bound(), "rate": self.rate(), "ratio": self.ratio(), "makespan_s": self.makespan_s(),
            "measured_bound": self.measured_bound(), "measured_ratio": ratio(self.rate(), self.measured_bound()),
            "bottleneck": bound.bottleneck(&tree.names()), "steady": self.is_steady(),
            "moves": moves.collect::<Value>(),
            "changes": changes.collect::<Value>(), "nodes": (0..done.len()).map(node).collect::<Value>(),
        });
        if let Some(processes) = &self.processes {
            document["processes"] = processes.count.into();
            document["late_timers"] = processes.late_timers.into();
            document["cores_busy"] = processes.cores_busy.into();
            document["overloaded"] = processes.overloaded().into();
            document["memory_max_bytes"] = processes.memory_max.into();
            document["own_memory_max_bytes"] = processes.own_memory_max.into();
            document["root_memory_bytes"] = processes.root_memory.into();
        }
        document
    }
}
