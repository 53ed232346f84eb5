//! Finds out what works on a cluster with the rights that we have, by trying it. No record is read.

mod contact;
mod features;
mod release;

use std::time::Instant;

use futures_util::future::join_all;

pub use self::contact::Contact;
pub use self::features::{Feature, Works};
use self::release::Versions;
use crate::broker::Broker;
use crate::{Address, Cluster, Error, Scope};

#[derive(Debug)]
pub struct Checkup {
    pub cluster_id: Option<String>,
    pub protocol: &'static str,
    /// The bootstrap servers that are not brokers' own addresses, then the brokers.
    pub brokers: Vec<BrokerCheck>,
    pub features: Vec<Feature>,
    /// Why the cluster could not be examined.
    pub failure: Option<Error>,
}

#[derive(Debug)]
pub struct BrokerCheck {
    /// None for a bootstrap server.
    pub id: Option<i32>,
    pub address: Address,
    pub contact: Result<Contact, Error>,
}

impl Cluster {
    pub async fn check_up(&self, scope: &Scope) -> Checkup {
        let protocol = self.settings().security.protocol();
        let mut brokers =
            join_all(self.seeds().iter().map(|seed| self.check_broker(None, seed)).collect::<Vec<_>>()).await;
        let topology = match self.topology(Some(&[])).await {
            Ok(topology) => topology,
            Err(error) => {
                return Checkup { cluster_id: None, protocol, brokers, features: Vec::new(), failure: Some(error) };
            }
        };
        brokers.retain(|seed| topology.brokers.values().all(|address| *address != seed.address));
        let listed = self.brokers();
        brokers.extend(
            join_all(listed.iter().map(|(id, broker)| self.check_broker(Some(*id), broker)).collect::<Vec<_>>()).await,
        );
        let contacts: Vec<&Contact> =
            brokers.iter().filter(|one| one.id.is_some()).filter_map(|one| one.contact.as_ref().ok()).collect();
        let (features, failure) = match self.sweep(scope, &[], &[]).await {
            Ok(sweep) => (self.check_features(scope, &sweep, &contacts).await, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        Checkup { cluster_id: topology.cluster_id, protocol, brokers, features, failure }
    }

    async fn check_broker(&self, id: Option<i32>, broker: &Broker) -> BrokerCheck {
        let contact = async {
            let connection = broker.opened().await?;
            // A listener that wants SASL lets anyone ask for versions, so only a real request shows that we are in.
            let started = Instant::now();
            broker.ping().await?;
            let versions = Versions(connection.versions.clone());
            Ok(Contact {
                security: connection.security.clone(),
                release: versions.release(),
                round_trip_seconds: started.elapsed().as_secs_f64(),
                versions,
            })
        };
        let contact = contact.await.map_err(|error| {
            if id.is_some() { self.hint_at_advertised_listeners(&broker.address, error) } else { error }
        });
        BrokerCheck { id, address: broker.address.clone(), contact }
    }
}
