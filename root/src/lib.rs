//! The root of a sapwood pool: jobs, journal and client API.
