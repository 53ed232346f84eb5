//! `kvouch serve`: its start, its reloads and its end.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use kvouch_engine::Clock;
use kvouch_engine::runtime::{ServerOptions, Supervisor};
use kvouch_store::StoreError;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval, sleep};

use super::paging::Paging;
use super::router::router;
use super::setup::{ServeArgs, Setup, state_dir};
use super::site::Site;
use super::takeover;
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::http::address::PublicUrl;
use crate::http::listen;
use crate::http::prefix::also_under;
use crate::signals::Stop;

/// A server that was just told to stop keeps its port while it waits for its receivers and its store.
const PORT_WAIT: Duration = Duration::from_secs(6);
const CONFIG_CHECK_EVERY: Duration = Duration::from_secs(5);

impl ServeArgs {
    pub async fn run(self, connect: &ConnectArgs) -> Result<Exit, Failure> {
        let mut stop = Stop::listen()?;
        let mut hangups = signal(SignalKind::hangup())
            .map_err(|error| Failure::could_not_run(format!("cannot listen for signals: {error}")))?;
        if takeover::is_standing_by() {
            let Setup { store, rules, .. } = self.setup(connect, None)?;
            let clusters = Vec::from_iter(rules.flags.keys().map(String::as_str));
            if stop.unless_stopped(takeover::wait_until_unwatched(&store, &clusters)).await.is_none() {
                return Ok(Exit::Holds);
            }
        }
        // A config that comes through a pipe can be read only once.
        let config_file = || std::fs::read(connect.config_path().filter(|path| path.is_file())?).ok();
        let (mut last_read, mut config_checks) = (config_file(), interval(CONFIG_CHECK_EVERY));
        let mut in_force = last_read.clone();
        let setup = self.setup(connect, None)?;
        let paging = Paging::start(&setup, connect.config_path()).await;
        let Setup { mut greeting, fixed, store, plan, rules, .. } = setup;
        // The port is taken first, so that a second start by mistake fails before it takes the store from the first.
        let bound = bind(fixed.listen).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) =
            bound.map_err(|error| Failure::could_not_run(format!("cannot listen on {}: {error}", fixed.listen)))?;
        let PublicUrl(page_url) =
            fixed.public_url.clone().unwrap_or_else(|| PublicUrl::guessed(address, fixed.tls, &fixed.path_prefix));
        let clusters = Vec::from_iter(rules.flags.keys().map(String::as_str));
        if fixed.share.is_none() {
            let checking = takeover::refuse_if_different(&store, &clusters, &plan);
            if stop.unless_stopped(checking).await.transpose()?.is_none() {
                return Ok(Exit::Holds);
            }
        }
        // A port or a store that is in use is the likelier mistake, so it is named first.
        let mut paging = paging?;
        if !takeover::is_standing_by() {
            paging.remember();
        }
        greeting.log(&page_url);
        let share = fixed.share.as_ref().map(|name| name.0.as_str().into());
        let options = ServerOptions {
            store: store.clone(),
            page_url: page_url.into(),
            share,
            spool_dir: Some(".".into()),
            state_dir: state_dir(address.port()),
            config_path: connect.config_path().and_then(|path| std::path::absolute(path).ok()),
            store_may_be_stale: takeover::store_may_be_stale(&store, &clusters).await,
            clock: Clock::default(),
        };
        // A standby's file may lack what was added to that of the server which it replaces.
        let is_stale_standby = takeover::is_standing_by()
            && !takeover::last_watched_differently(&store, &clusters, plan.fingerprint()).await.is_empty();
        let has_displaced_another = fixed.share.is_none() && takeover::displaces_another(&store, &clusters).await;
        let mut supervisor = Supervisor::start(options, plan);
        supervisor.context().status().is_stale_standby = is_stale_standby;
        supervisor.context().status().has_displaced_another = has_displaced_another;
        let (ask_reload, mut reloads) = mpsc::channel(1);
        if let Some(file) = &rules.access.token_file {
            tracing::info!(file = %file.display(), "the token for writes is in a file");
        }
        let site = Site::new(supervisor.context(), &store, ask_reload, rules);
        tracing::info!(%address, tls = fixed.tls, version = env!("CARGO_PKG_VERSION"), "listening");
        let (routes, served) = (also_under(&fixed.path_prefix, router(site.clone())), site.clone());
        tokio::spawn(listen::serve(listener, routes, move || served.rules().tls.clone()));

        loop {
            let reply = tokio::select! {
                error = supervisor.run() => {
                    if matches!(error, StoreError::Fenced) {
                        let error = takeover::stand_by();
                        tracing::error!(%error, "it cannot stand by");
                    }
                    return Err(error.into());
                }
                _ = stop.unless_stopped(std::future::pending::<()>()) => break,
                _ = hangups.recv() => None,
                reply = reloads.recv() => reply,
                _ = config_checks.tick() => {
                    if std::mem::replace(&mut last_read, config_file()) != last_read {
                        let in_file = self.setup(connect, Some((&fixed, &store))).map(|setup| setup.plan.fingerprint());
                        let context = supervisor.context();
                        let mut status = context.status();
                        status.has_config_changed = in_file.ok() != Some(status.fingerprint);
                    }
                    continue;
                }
            };
            last_read = config_file();
            let outcome = self.setup(connect, Some((&fixed, &store))).and_then(|setup| {
                paging.reload(&setup)?;
                setup.greeting.log_reload(&greeting);
                (greeting, in_force) = (setup.greeting, last_read.clone());
                supervisor.reload(setup.plan);
                site.follow(setup.rules);
                Ok(())
            });
            supervisor.context().status().is_stale_standby &= outcome.is_err();
            supervisor.context().status().last_reload_failed = outcome.is_err();
            supervisor.context().status().has_config_changed = false;
            match &outcome {
                Ok(()) => tracing::info!("the config was reloaded"),
                Err(error) => tracing::error!(%error, "the config was not reloaded, and the old one stays in force"),
            }
            reply.map(|reply| reply.send(outcome));
        }
        if config_file().is_some_and(|now| Some(now) != in_force) {
            supervisor.context().status().page_at_stop = paging.page_at_stop(connect);
        }
        supervisor.stop().await.map_err(Failure::could_not_run)?;
        tracing::info!("stopped");
        Ok(Exit::Holds)
    }
}

async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let give_up_at = Instant::now() + PORT_WAIT;
    loop {
        match TcpListener::bind(address).await {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < give_up_at => {
                sleep(PORT_WAIT / 60).await
            }
            bound => return bound,
        }
    }
}
