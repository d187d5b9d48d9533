//! What each page shows. A page that is written to a file needs no script and no other file.

mod gantt;
pub mod pool;
mod replay;
mod run;
mod table;

pub use gantt::GanttPage;
pub use replay::{ReplayPage, ReplayRun, WAIT_BANDS};
pub use run::RunPage;
pub use table::{Row, Table, Tone};
