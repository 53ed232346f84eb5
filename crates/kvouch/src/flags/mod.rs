//! The flags that several commands share.

pub mod connect;
pub mod judging;
pub mod scope;
pub mod size;
pub mod store;
pub mod time;
