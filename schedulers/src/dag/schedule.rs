//! When each task runs.

use super::TaskIndex;

/// A stretch of time for which a task runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub task: TaskIndex,
    pub start: f64,
    pub end: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// In order of starting, parents before children. Only a preempted task has several.
    pub pieces: Vec<Piece>,
    pub makespan: f64,
}

impl Schedule {
    /// Each task's place in the order of starting, from 0: the lower, the more urgent.
    pub fn positions(&self, tasks: usize) -> Vec<u32> {
        let mut positions = vec![u32::MAX; tasks];
        for (position, piece) in self.pieces.iter().enumerate().rev() {
            if let Some(entry) = positions.get_mut(piece.task as usize) {
                *entry = position as u32;
            }
        }
        positions
    }
}
