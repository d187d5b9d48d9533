//! Turns sapwood's job options into tasks, and their results into files.
