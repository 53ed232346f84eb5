//! `kvouch serve`: its start, its reloads and its end.

use std::time::Duration;

use kvouch_engine::runtime::Service;
use kvouch_store::Store;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::router::router;
use super::setup::{Fixed, ServeArgs, Setup};
use super::site::{Reload, Site};
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::http::address::PublicUrl;
use crate::http::listen;
use crate::http::prefix::also_under;
use crate::notify::wording::WORDING;
use crate::signals::Stop;

/// How long a sweep under way may take once we are told to stop.
const STOP_GRACE: Duration = Duration::from_secs(3);

impl ServeArgs {
    pub async fn run(self, connect: &ConnectArgs) -> Result<Exit, Failure> {
        let Setup { fixed, plan, rules } = self.setup(connect)?;
        let mut stop = Stop::listen()?;
        let mut hangups = signal(SignalKind::hangup())
            .map_err(|error| Failure::could_not_run(format!("cannot listen for signals: {error}")))?;
        // The port is taken first, so that a second start by mistake fails before it takes the store from the first.
        let bound = TcpListener::bind(fixed.listen).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) =
            bound.map_err(|error| Failure::could_not_run(format!("cannot listen on {}: {error}", fixed.listen)))?;
        let store = Store::open(&fixed.store).await?;
        let PublicUrl(page_url) =
            fixed.public_url.clone().unwrap_or_else(|| PublicUrl::guessed(address, fixed.tls, &fixed.path_prefix));
        let share = fixed.share.as_ref().map(|name| name.0.as_str().into());
        let mut service = Service::start(store.clone(), WORDING, page_url.into(), share, plan).await?;
        let (ask_reload, mut reloads) = mpsc::channel(1);
        let site = Site::new(service.board(), service.couriers(), store, ask_reload, rules);
        tracing::info!(%address, tls = fixed.tls, version = env!("CARGO_PKG_VERSION"), "listening");
        let (routes, in_force) = (also_under(&fixed.path_prefix, router(site.clone())), site.clone());
        tokio::spawn(listen::serve(listener, routes, move || in_force.rules().tls.clone()));

        loop {
            // Sweeps go on until there is a config that is known to be good.
            let next_setup = async {
                loop {
                    let reply = tokio::select! {
                        _ = hangups.recv() => None,
                        reply = reloads.recv() => reply,
                    };
                    match self.setup_again(connect, &fixed) {
                        Ok(setup) => return (setup, reply),
                        Err(failure) => report(reply, Err(failure.to_string())),
                    }
                }
            };
            let pause = async {
                stop.unless_stopped(next_setup).await.map_or((None, STOP_GRACE), |next| (Some(next), Duration::MAX))
            };
            let Some((setup, reply)) = service.run_until(pause).await? else { break };
            let followed = service.follow(setup.plan).await.map(|()| site.follow(setup.rules));
            report(reply, followed.map_err(|error| error.to_string()));
        }
        service.close().await.map_err(Failure::could_not_run)?;
        tracing::info!("stopped");
        Ok(Exit::Holds)
    }

    fn setup_again(&self, connect: &ConnectArgs, fixed: &Fixed) -> Result<Setup, Failure> {
        let setup = self.setup(connect)?;
        if setup.fixed != *fixed {
            return Err(Failure::bad_input(
                "a change of the address, the path prefix, the public URL, the store, `share`, or whether TLS is used takes a restart",
            ));
        }
        Ok(setup)
    }
}

fn report(reply: Option<Reload>, outcome: Result<(), String>) {
    match &outcome {
        Ok(()) => tracing::info!("the config was reloaded"),
        Err(error) => tracing::error!(error, "the config was not reloaded, and the old one stays in force"),
    }
    if let Some(reply) = reply {
        reply.send(outcome).ok();
    }
}
