//! What a policy may ask for a job whose tasks are pulled.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Steering {
    /// The most attempts that it may have pulled at once.
    pub quota: Option<u32>,
    /// Orders it among jobs of its priority, ahead of their shares.
    pub boost: i32,
    /// Hand its tasks only to slots that are idle.
    pub on_demand: bool,
    /// Send its order's urgencies with its tasks. They compare across jobs in a node, so this is for a job that
    /// has its slots to itself.
    pub sends_urgencies: bool,
}

impl Steering {
    /// What two policies ask together.
    pub fn and(self, other: Steering) -> Steering {
        Steering {
            quota: self.quota.into_iter().chain(other.quota).min(),
            boost: self.boost.saturating_add(other.boost),
            on_demand: self.on_demand || other.on_demand,
            sends_urgencies: self.sends_urgencies || other.sends_urgencies,
        }
    }
}
