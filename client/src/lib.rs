//! A client of a sapwood pool: the root's API, uploads, and landing outputs. It links neither the scheduler nor
//! the journal.

pub mod api;
mod client;
mod delivery;
mod fetch;
mod files;
mod follower;
mod landing;
pub mod record;
mod remote;
pub mod resume;

pub use client::{Client, ClientError, LocalRoot};
pub use delivery::{Audience, Delivery, DeliveryOptions};
pub use fetch::{FetchOptions, Fetched};
pub use files::Downloads;
pub use follower::{Follower, News};
pub use landing::{LandError, Landing};
pub use resume::ResumeError;
