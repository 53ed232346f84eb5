//! What `lag` and `replicas` share: they look at a cluster once, for a sample, or as a watch.

pub mod sampling;
pub mod view;
