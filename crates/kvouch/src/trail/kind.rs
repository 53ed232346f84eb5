//! The types of the trail's entries, by name.

use kvouch_store::TrailKind;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a type in the trail: write lag, alert, event or finding")]
pub struct UnknownKind(String);

pub fn trail_kind(name: &str) -> Result<TrailKind, UnknownKind> {
    match name.to_lowercase().as_str() {
        "lag" => Ok(TrailKind::Lag),
        "alert" => Ok(TrailKind::Alert),
        "event" => Ok(TrailKind::Event),
        "finding" => Ok(TrailKind::Finding),
        _ => Err(UnknownKind(name.into())),
    }
}
