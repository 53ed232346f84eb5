//! What users and their programs see. These types stand apart from the rules', so that a refactoring can't change them.

mod alert;
mod console;
mod doctor;
mod lag_json;
mod lag_table;
mod replicas_json;
mod replicas_table;
mod service_json;
mod table;
mod view;

pub use alert::{AlertJson, show_alerts};
pub use console::{Console, Format, printable, warn};
pub use doctor::show_checkup;
pub use lag_json::LagJson;
pub use replicas_json::LogJson;
pub use service_json::{ClusterJson, EventJson, PointJson, WORDING};
pub use view::View;
