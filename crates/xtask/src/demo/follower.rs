//! The acts of `--replicas`: a paused follower hides records from a consumer that looks caught up.

use anyhow::Result;

use super::Stage;
use super::narrator::{figure, say};
use super::observer::{HOLDS, VIOLATION};
use super::shop::{CHECKOUT, FOLLOWER, ORDERS};

pub fn pause(Stage { narrator, kvouch, shop, .. }: &mut Stage<'_>) -> Result<()> {
    narrator.act("A follower hides records")?;
    say(&format!(
        "We pause the process of broker {FOLLOWER}, which follows {ORDERS}. The leaders still take orders, but show \
         consumers only what every in-sync replica has."
    ));
    shop.cluster.node(FOLLOWER).pause()?;
    let partition = kvouch.until("a watermark is frozen", &format!("partitions?topic={ORDERS}"), |partition| {
        partition["status"] == "frozen_watermark"
    })?;
    kvouch.show(&format!("kvouch replicas --topic {ORDERS}"), VIOLATION)?;
    let lag = kvouch
        .lag("the orders are hidden", CHECKOUT, ORDERS, |lag| lag["status"] == "hidden" && lag["total_lag"] == 0)?;
    say(&format!(
        "The lag of {CHECKOUT} is {}, while {} orders are written and hidden from it.",
        figure(&lag, "/total_lag")?,
        figure(&lag, "/hidden")?
    ));
    kvouch.link_partition(ORDERS, &partition["partition"]);
    kvouch.link_group(CHECKOUT, ORDERS);
    Ok(())
}

pub fn resume(Stage { narrator, kvouch, shop, .. }: &mut Stage<'_>) -> Result<()> {
    narrator.act("The follower comes back")?;
    shop.cluster.node(FOLLOWER).resume()?;
    kvouch
        .lag("the orders are visible", CHECKOUT, ORDERS, |lag| lag["verdict"] == "ok" && lag["status"] != "hidden")?;
    say(&format!("We resume broker {FOLLOWER}. It catches up, and {CHECKOUT} gets its orders."));
    kvouch.show(&format!("kvouch replicas --topic {ORDERS}"), HOLDS)?;
    kvouch.link_group(CHECKOUT, ORDERS);
    Ok(())
}
