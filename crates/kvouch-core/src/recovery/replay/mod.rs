//! The rules of a replay: what is added to a record, what stands in its way, and how far it has got.

pub mod headers;
