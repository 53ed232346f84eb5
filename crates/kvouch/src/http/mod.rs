//! What every feature's routes share: listening, guards, paging, and the web page's files.

pub mod address;
pub mod cluster_json;
pub mod config;
mod connections;
pub mod guard;
pub mod list;
pub mod listen;
pub mod local_token;
mod openapi;
pub mod page;
pub mod paging;
pub mod prefix;
mod problem;
mod routes;
pub mod tls;

pub use self::openapi::Operation;
pub use self::problem::Problem;
pub use self::routes::{RouteState, Routes};
