//! A shop's clients, which work on their own: a warehouse that moves stock, and projectors that keep count of it.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Application, Client, Settings};
use crate::{Consume, ConsumerStatus};

/// Where a projector gets replayed movements, and where it logs what it did with them.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Repairs<'a> {
    pub topic: &'a str,
    pub decision_topic: &'a str,
}

impl Application {
    /// Publishes movements until it is stopped, and then saves what is on hand as a CSV file, `ledger`.
    pub fn warehouse(
        &self,
        topic: &str,
        per_second: f64,
        ledger: &Path,
        settings: &Settings,
    ) -> Result<ShopClient<'_>> {
        self.shop_client("open_warehouse", json!(Consume::new("", topic).rate(per_second)), ledger, settings)
    }

    /// A member that applies movements to the CSV file `stock`. Until [`Self::mend`], it books replayed returns wrongly.
    pub fn projector(
        &self,
        how: Consume,
        stock: &Path,
        repairs: Option<Repairs<'_>>,
        settings: &Settings,
    ) -> Result<ShopClient<'_>> {
        let mut how = json!(how);
        how["repairs"] = json!(repairs);
        self.shop_client("open_projector", how, stock, settings)
    }

    /// Takes the bug out of the projectors of `stock`, and books what was replayed again.
    pub fn mend(&self, stock: &Path) -> Result<()> {
        self.0.call("mend", json!({ "stock": stock }))
    }

    fn shop_client(&self, op: &str, mut how: Value, stock: &Path, settings: &Settings) -> Result<ShopClient<'_>> {
        (how["stock"], how["configs"]) = (json!(stock), json!(settings.over(&[])));
        self.open(op, how).map(ShopClient)
    }
}

#[derive(Debug)]
pub struct ShopClient<'a>(Client<'a>);

impl ShopClient<'_> {
    pub fn set_rate(&self, per_second: f64) -> Result<()> {
        self.0.call("set_rate", json!({ "rate": per_second }))
    }

    /// Fails if the client has.
    pub fn status(&self) -> Result<ConsumerStatus> {
        self.0.step("status")
    }

    /// Finishes what it has in hand, and closes.
    pub fn stop(self) -> Result<()> {
        self.status()?;
        self.0.step("stop")
    }
}
