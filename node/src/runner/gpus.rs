//! Which GPUs a task gets. The caller has counted them, so this never refuses.

use super::detect::{CUDA, HIP, ROCR, amd_gpus};
use crate::store::lock;
use sapwood_protocol::Slots;
use sapwood_protocol::{GPU, WHOLE};
use std::sync::{Arc, LazyLock, Mutex};

pub struct Gpus {
    names: Vec<String>,
    /// Thousandths in use, by device.
    load: Arc<Mutex<Vec<u64>>>,
}

/// Given back when dropped.
#[derive(Default)]
pub struct GpuShare {
    visible: Option<String>,
    parts: Vec<(usize, u64)>,
    load: Option<Arc<Mutex<Vec<u64>>>>,
}

impl Gpus {
    pub fn new(names: Vec<String>) -> Gpus {
        Gpus { load: Arc::new(Mutex::new(vec![0; names.len()])), names }
    }

    /// Whether these needs fit without crowding a device.
    pub fn have_room(&self, needs: &Slots) -> bool {
        let load = lock(&self.load);
        choose(&load, needs.get(GPU)).iter().all(|(device, part)| load[*device] + part <= WHOLE)
    }

    pub fn take(&self, needs: &Slots) -> GpuShare {
        if self.names.is_empty() {
            return GpuShare::default();
        }
        let mut load = lock(&self.load);
        let parts = choose(&load, needs.get(GPU));
        parts.iter().for_each(|(device, part)| load[*device] += part);
        let names: Vec<&str> = parts.iter().map(|(device, _)| self.names[*device].as_str()).collect();
        GpuShare { visible: Some(names.join(",")), parts, load: Some(self.load.clone()) }
    }
}

/// Each part goes to the fullest device that it fits, which keeps whole ones free; failing that, the emptiest.
fn choose(load: &[u64], mut need: u64) -> Vec<(usize, u64)> {
    let mut parts: Vec<(usize, u64)> = Vec::new();
    while need > 0 {
        let part = need.min(WHOLE);
        let unused = (0..load.len()).filter(|device| parts.iter().all(|(taken, _)| taken != device));
        let rank = |device: &usize| (load[*device] + part > WHOLE, (load[*device] + part).abs_diff(WHOLE));
        let Some(device) = unused.min_by_key(rank) else { break };
        parts.push((device, part));
        need -= part;
    }
    parts
}

#[derive(Clone, Copy)]
pub enum GpuMaker {
    Nvidia,
    Amd,
}

impl GpuShare {
    /// Its devices, as [`GpuShare::variables`] takes them, on a node that has GPUs.
    pub fn visible(&self) -> Option<&str> {
        self.visible.as_deref()
    }

    /// The environment that shows a task these devices and no others.
    pub fn variables(visible: &str) -> Vec<(&'static str, String)> {
        variables(visible, matches!(GpuShare::maker(), GpuMaker::Amd))
    }

    pub(super) fn maker() -> GpuMaker {
        static IS_AMD: LazyLock<bool> = LazyLock::new(|| amd_gpus().is_some());
        if *IS_AMD { GpuMaker::Amd } else { GpuMaker::Nvidia }
    }

    pub fn holds_any(&self) -> bool {
        !self.parts.is_empty()
    }
}

fn variables(visible: &str, is_amd: bool) -> Vec<(&'static str, String)> {
    if !is_amd {
        return vec![(CUDA, visible.to_owned())];
    }
    // AMD's libraries read the others too, as places in ROCR's list.
    let places: Vec<String> = (0..visible.split_terminator(',').count()).map(|at| at.to_string()).collect();
    let inner = [HIP, CUDA, "GPU_DEVICE_ORDINAL"].map(|name| (name, places.join(",")));
    [(ROCR, visible.to_owned())].into_iter().chain(inner).collect()
}

impl Drop for GpuShare {
    fn drop(&mut self) {
        if let Some(load) = &self.load {
            let mut load = lock(load);
            self.parts.iter().for_each(|(device, part)| load[*device] -= part);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_amd_only_the_outer_list_names_devices() {
        let values =
            |visible, is_amd| -> Vec<_> { variables(visible, is_amd).into_iter().map(|set| set.1).collect() };
        assert_eq!(values("2,5", false), ["2,5"]);
        assert_eq!(values("2,5", true), ["2,5", "0,1", "0,1", "0,1"]);
        assert_eq!(values("", true), [""; 4]);
    }
}
