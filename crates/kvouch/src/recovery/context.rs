//! The flags and the config, as the `recovery` commands need them.

use super::config::RecoveryConfig;
use crate::exit::Failure;
use crate::flags::connect::ConnectArgs;

pub struct Context<'a> {
    pub flags: &'a ConnectArgs,
    /// Not called by a command that needs no config, such as one with --server.
    pub load_config: fn(&ConnectArgs) -> Result<RecoveryConfig, Failure>,
}

impl Context<'_> {
    pub fn config(&self) -> Result<RecoveryConfig, Failure> {
        (self.load_config)(self.flags)
    }
}
