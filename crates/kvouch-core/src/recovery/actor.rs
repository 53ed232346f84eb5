//! Who does something to a run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Act;
use crate::Timestamp;

// In a request it is only a name, since nobody can declare themselves authenticated.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
pub struct Actor {
    pub name: String,
    /// Whether the name is that of the token which a server was shown.
    pub is_authenticated: bool,
}

impl<T: AsRef<str>> From<T> for Actor {
    fn from(name: T) -> Self {
        Self { name: name.as_ref().into(), is_authenticated: false }
    }
}

impl From<Actor> for String {
    fn from(actor: Actor) -> Self {
        actor.name
    }
}

impl Actor {
    pub fn act(&self, at: Timestamp, action: impl Into<String>, note: Option<String>) -> Act {
        Act { at, by: self.name.clone(), authenticated: self.is_authenticated, action: action.into(), note }
    }
}
