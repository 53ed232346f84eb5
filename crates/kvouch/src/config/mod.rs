//! How the config is read, and the sections that several features share. `app::config` has the whole.

mod base;
mod cluster;
mod databases;
mod load;
mod place;
mod topics;
mod value;

pub use self::base::{BaseConfig, UNNAMED_CLUSTER};
pub use self::cluster::ClusterConfig;
pub use self::databases::Source;
pub use self::load::{read_text, read_yaml, suggest};
pub use self::place::{Place, name_or, topic_name};
pub use self::topics::TopicFields;
pub use self::value::{FromText, Interval, List, NOT_SET, Secret, Share, ShareName, Value, filled, get};
