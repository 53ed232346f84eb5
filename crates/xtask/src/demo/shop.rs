//! The shop that has the incident: its cluster, its topics and its Java clients.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kvouch_testbed::{
    Application, Cluster, Consume, Consumer, Produce, Repairs, Settings, ShopClient, SteadyProducer, Topic, wait_until,
};

pub const MOVEMENTS: &str = "stock-movements";
pub const PROJECTOR: &str = "stock-projector";
pub const REPAIRS: Repairs<'_> = Repairs { topic: "stock-movements.repair", decision_topic: "recovery.decisions" };
pub const ORDERS: &str = "orders";
pub const CHECKOUT: &str = "checkout";
/// With three brokers, it leads nothing and follows only `orders`.
pub const FOLLOWER: i32 = 3;
/// The groups that the incident leaves alone, with their topics.
pub const BYSTANDERS: [(&str, &str); 3] = [(CHECKOUT, ORDERS), ("mailer", "emails"), ("analytics", MOVEMENTS)];

const PARTITIONS: usize = 6;
const MEMBERS: usize = 2;
const MOVEMENTS_PER_SECOND: f64 = 120.0;
const HEALTHY_MEMBER_PER_SECOND: f64 = 400.0;
const SLOW_MEMBER_PER_SECOND: f64 = 15.0;

pub fn cluster(replicas: bool) -> Result<Cluster> {
    // A paused follower stays in sync for as long as a reader may look at it.
    let cluster = Cluster::builder()
        .nodes(if replicas { FOLLOWER } else { 1 })
        .property("broker.session.timeout.ms", "600000")
        .property("replica.lag.time.max.ms", "600000")
        .start()?;
    let topic = |name: &str, partitions: usize, followers: &[i32]| {
        let nodes = |partition: usize| {
            if replicas { [[[1, 2], [2, 1]][partition % 2].as_slice(), followers].concat() } else { vec![1] }
        };
        let nodes: Vec<_> = (0..partitions).map(nodes).collect();
        Topic::assigned(name, &nodes.iter().map(Vec::as_slice).collect::<Vec<_>>())
    };
    cluster.driver().create_topics(&[
        topic("__consumer_offsets", 2, &[]).config("cleanup.policy", "compact"),
        topic("_kvouch-receipts", 1, &[]),
        topic(MOVEMENTS, PARTITIONS, &[]),
        topic(REPAIRS.topic, PARTITIONS, &[]),
        topic(REPAIRS.decision_topic, 1, &[]),
        topic(ORDERS, 3, &[FOLLOWER]),
        topic("emails", 2, &[]),
    ])?;
    Ok(cluster)
}

pub struct Shop<'a> {
    pub cluster: &'a Cluster,
    application: &'a Application,
    folder: PathBuf,
    warehouse: Option<ShopClient<'a>>,
    members: Vec<ShopClient<'a>>,
    _other_producers: [SteadyProducer<'a>; 2],
    _other_consumers: [Consumer<'a>; 2],
}

impl<'a> Shop<'a> {
    /// Its CSV files go into `folder`.
    pub fn open(cluster: &'a Cluster, application: &'a Application, folder: &Path) -> Result<Self> {
        let (kafka, [checkout, mailer, analytics]) =
            (cluster.driver(), BYSTANDERS.map(|(group, topic)| Consume::new(group, topic).client_id(group)));
        let mut shop = Self {
            cluster,
            application,
            folder: folder.to_owned(),
            warehouse: None,
            members: Vec::new(),
            _other_consumers: [kafka.consume(checkout)?, kafka.consume(mailer)?],
            _other_producers: [
                // With `acks=all`, a paused follower would stop the orders rather than hide them.
                kafka.produce_steadily(Produce::to(ORDERS).acks("1"), 40.0)?,
                kafka.produce_steadily(Produce::to("emails"), 8.0)?,
            ],
        };
        application.projector(
            analytics,
            &folder.join("analytics.csv"),
            None,
            &shop.audited("analytics", "Consumer"),
        )?;
        shop.start_projector()?;
        shop.open_warehouse()?;
        Ok(shop)
    }

    pub fn open_warehouse(&mut self) -> Result<()> {
        let (ledger, settings) = (self.folder.join("ledger.csv"), self.audited("warehouse", "Producer"));
        self.warehouse = Some(self.application.warehouse(MOVEMENTS, MOVEMENTS_PER_SECOND, &ledger, &settings)?);
        Ok(())
    }

    /// It exports its ledger.
    pub fn close_warehouse(&mut self) -> Result<()> {
        self.warehouse.take().map_or(Ok(()), ShopClient::stop)
    }

    pub fn start_projector(&mut self) -> Result<()> {
        for member in 1..=MEMBERS {
            let how = Consume::new(PROJECTOR, MOVEMENTS).rate(HEALTHY_MEMBER_PER_SECOND);
            let settings = self.audited(&format!("projector-{member}"), "Consumer");
            self.members.push(self.application.projector(how, &self.stock(), Some(REPAIRS), &settings)?);
        }
        wait_until("the projector's members share the partitions", || {
            self.members.iter().try_fold(true, |all, member| Ok(all && !member.status()?.partitions.is_empty()))
        })
    }

    pub fn slow_projector(&self) -> Result<()> {
        self.members.iter().try_for_each(|member| member.set_rate(SLOW_MEMBER_PER_SECOND))
    }

    pub fn stop_projector(&mut self) -> Result<()> {
        self.members.drain(..).try_for_each(ShopClient::stop)
    }

    pub fn mend_projector(&self) -> Result<()> {
        self.application.mend(&self.stock())
    }

    fn stock(&self) -> PathBuf {
        self.folder.join("stock.csv")
    }

    /// `role` is `Producer` or `Consumer`.
    fn audited(&self, client_id: &str, role: &str) -> Settings {
        Settings::default()
            .with("bootstrap.servers", self.cluster.bootstrap())
            .with("client.id", client_id)
            .with("interceptor.classes", format!("kvouch.audit.Audit{role}Interceptor"))
            .with("kvouch.interval.ms", 1000)
    }
}
