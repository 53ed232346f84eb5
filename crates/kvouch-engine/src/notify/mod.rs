//! Delivers alerts to receivers, at least once and in order for each alert. Nothing here waits for the store.

mod alertmanager;
mod name_clashes;
mod notification;
mod outbox;
mod queue;
mod receiver;
mod route;
mod routing;
mod slack;
mod transport;
mod worker;

pub(crate) use self::alertmanager::{ListedAlert, REPEATED_WITHIN};
pub use self::notification::Notification;
pub(crate) use self::notification::{Origin, Unstored};
pub use self::outbox::Outbox;
pub use self::queue::DeliveryStats;
pub(crate) use self::receiver::{Destination, Role};
pub use self::receiver::{Kind, Receiver};
pub use self::route::Route;
pub use self::routing::Routing;
pub use self::transport::{DeliveryError, HttpTransport, SetupError, Transport};
