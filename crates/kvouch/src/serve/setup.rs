//! What `kvouch serve` is to do, from its flags and the config.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};
use kvouch_core::lag::Policy;
use kvouch_core::span::parse_positive_duration;
use kvouch_core::{Text, words};
use kvouch_engine::lag::LagOptions;
use kvouch_engine::runtime::Plan;
use kvouch_kafka::Settings;
use kvouch_store::Store;
use reqwest::Url;

use super::greeting::Greeting;
use super::last_store;
use super::plan::Planner;
use super::site::Rules;
use crate::app::config::Config;
use crate::config::{FromText, ShareName, get};
use crate::exit::Failure;
use crate::flags::connect::ConnectArgs;
use crate::flags::scope::ScopeArgs;
use crate::flags::store::StoreArgs;
use crate::http::address::{PathPrefix, PublicUrl, USUAL_ADDRESS};
use crate::http::config::Tokens;
use crate::http::guard::{Access, Anonymous};
use crate::http::local_token;
use crate::http::tls::tls_acceptor;
use crate::lag::deadlines::DeadlineArgs;
use crate::lag::reading::ReadingArgs;
use crate::logging::LogFormat;
use crate::serve::metrics::scrape::MetricsArgs;

const USUAL_POLL_INTERVAL: Duration = Duration::from_secs(15);
const USUAL_RETENTION: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug, Args)]
#[command(next_help_heading = "Server")]
pub struct ServeArgs {
    /// Any address but loopback needs tokens, --public-metrics or --allow-unauthenticated [default: 127.0.0.1:9380]
    #[arg(long, env = "KVOUCH_LISTEN", value_name = "HOST:PORT", value_parser = SocketAddr::from_text)]
    listen: Option<SocketAddr>,
    /// Also serve everything under this path, such as /kvouch, for a reverse proxy
    #[arg(long, env = "KVOUCH_PATH_PREFIX", value_name = "PATH", value_parser = PathPrefix::from_text)]
    path_prefix: Option<PathPrefix>,
    /// Where people reach the web page, with any prefix; notifications link to it [default: from --listen]
    #[arg(long, env = "KVOUCH_PUBLIC_URL", value_name = "URL", value_parser = PublicUrl::from_text)]
    public_url: Option<PublicUrl>,
    /// Let anyone who can connect read, without KVOUCH_READ_TOKEN or KVOUCH_WRITE_TOKEN
    #[arg(long, env = "KVOUCH_ALLOW_UNAUTHENTICATED")]
    allow_unauthenticated: bool,
    /// Let anyone who can connect read /metrics, and nothing else
    #[arg(long, env = "KVOUCH_PUBLIC_METRICS")]
    public_metrics: bool,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, env = "KVOUCH_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM key
    #[arg(long, env = "KVOUCH_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The time between sweeps; never longer than a quarter of the shortest SLA, or than a stall-after that you set [default: 15s, or a twelfth of the shortest SLA if that is less]
    #[arg(long, env = "KVOUCH_POLL_INTERVAL", value_name = "DURATION", value_parser = parse_positive_duration)]
    poll_interval: Option<Duration>,
    #[command(flatten)]
    store: StoreArgs,
    /// Split the work with the other instances that have this name, config and PostgreSQL store. Joins the group _kvouch-NAME
    #[arg(long, env = "KVOUCH_SHARE", value_name = "NAME", value_parser = ShareName::from_text)]
    share: Option<ShareName>,
    /// How long history, lag reports and past alerts are kept [default: 30d]
    #[arg(long, env = "KVOUCH_RETENTION", value_name = "DURATION", value_parser = parse_positive_duration)]
    retention: Option<Duration>,
    /// How log lines are written, on standard error
    #[arg(long, env = "KVOUCH_LOG_FORMAT", value_enum, ignore_case = true, default_value_t)]
    pub log_format: LogFormat,
    #[command(flatten)]
    metrics: MetricsArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    deadlines: DeadlineArgs,
    #[command(flatten)]
    reading: ReadingArgs,
    #[arg(skip)]
    lag_flags: Vec<String>,
}

pub struct Setup {
    pub greeting: Greeting,
    pub fixed: Fixed,
    pub store: Store,
    pub plan: Plan,
    pub rules: Rules,
    pub omits_notify: bool,
    pub allows_no_pager: bool,
    pub has_sla: bool,
}

/// What a reload can't change.
#[derive(Clone, PartialEq, Eq)]
pub struct Fixed {
    pub listen: SocketAddr,
    pub path_prefix: PathPrefix,
    pub public_url: Option<PublicUrl>,
    pub store: String,
    pub share: Option<ShareName>,
    pub tls: bool,
}

impl ServeArgs {
    /// Keeps the words that make `kvouch lag` judge as this server does, whether flags or variables gave them.
    pub fn note_lag_flags(&mut self, given: &ArgMatches) {
        for flag in ReadingArgs::augment_args(DeadlineArgs::augment_args(Command::new("lag"))).get_arguments() {
            let (id, name) = (flag.get_id().as_str(), format!("--{}", flag.get_long().unwrap_or_default()));
            // --deadline beats KVOUCH_SLA, and the two can't both be typed.
            let is_beaten = id == "sla" && given.contains_id("deadline");
            if is_beaten || given.value_source(id).is_none_or(|source| source == ValueSource::DefaultValue) {
                continue;
            }
            if let ("deadline", Some(instant)) = (id, self.deadlines.deadline) {
                // A duration would mean another instant by the time that the words are used.
                self.lag_flags.extend([name, instant.to_string()]);
            } else if flag.get_action().takes_values() {
                let values = given.get_raw(id).into_iter().flatten();
                self.lag_flags.extend(values.flat_map(|value| [name.clone(), value.to_string_lossy().into()]));
            } else if given.get_flag(id) {
                self.lag_flags.push(name);
            }
        }
    }

    /// `running` is given on a reload: what can't change, and the store that is open.
    pub fn setup(&self, connect: &ConnectArgs, running: Option<(&Fixed, &Store)>) -> Result<Setup, Failure> {
        let config = Config::from_flags(connect)?;
        let (mut swept, mut flags) = (Vec::new(), BTreeMap::new());
        for target in connect.targets(&config.base)? {
            let scope = self.scope.scope();
            let policies = self.deadlines.policies(&config.slas, &config.base, &target.name, &scope);
            self.deadlines.refuse_if_looser(&config.slas, &config.base, &target.name)?;
            let queries = config.slas.deadline_queries(&config.base, Some(&target.name))?;
            flags.insert(target.name.clone(), connect.flags_for(&config.base, &target.name)?);
            let options = self.reading.options(scope, policies, queries, config.base.decoder(&target.name)?)?;
            swept.push((target.name.into(), target.settings, options));
        }
        let listen = self.listen.or(get(&config.listen)).unwrap_or(USUAL_ADDRESS);
        let access = self.access(&config, listen)?.into();
        // A key that can't be read would otherwise show only when a run is to be closed.
        config.recovery().sign_off().key()?;
        let tls = self.tls_cert.clone().zip(self.tls_key.clone()).or_else(|| config.tls_files());
        let tls =
            tls.map(|(certificate, key)| tls_acceptor(&certificate, &key)).transpose().map_err(Failure::bad_input)?;
        let fixed = Fixed {
            listen,
            path_prefix: self.path_prefix.clone().or(get(&config.path_prefix)).unwrap_or_default(),
            public_url: self.public_url.clone().or(get(&config.public_url)),
            store: self.store.location(&config.base),
            share: self.share.clone().or(get(&config.share)),
            tls: tls.is_some(),
        };
        if fixed.share.is_some() && !fixed.store.starts_with("postgres://") && !fixed.store.starts_with("postgresql://")
        {
            return Err(Failure::bad_input("only a PostgreSQL store can be shared")
                .hint("pass --store postgres://…; `kvouch store copy` moves a SQLite store there"));
        }
        let file = (!fixed.store.contains("://")).then(|| Path::new(fixed.store.trim_start_matches("sqlite:")));
        let store_file = file.and_then(|file| std::path::absolute(file).ok()).map(|file| file.display().to_string());
        let is_new_store = file.is_some_and(|file| !file.exists());
        let last_use = file.filter(|_| running.is_none()).zip(connect.config_path()).zip(state_dir(listen.port()));
        if let Some(((file, config), state_dir)) = last_use.as_ref().filter(|_| is_new_store) {
            last_store::refuse_if_moved(state_dir, config, file)?;
        }
        let store = match running {
            None => Store::open_lazily(&fixed.store)?,
            Some((before, store)) if *before == fixed => store.clone(),
            // Links to the old address must not keep a new SLA or receiver from taking effect.
            Some((before, store)) if *before == (Fixed { public_url: before.public_url.clone(), ..fixed.clone() }) => {
                tracing::warn!("notifications link to the old public URL until a restart");
                store.clone()
            }
            Some(_) => {
                return Err(Failure::bad_input(
                    "a change of the address, the path prefix, the store, `share`, or whether TLS is used takes a restart",
                ));
            }
        };
        if let Some(Err(error)) =
            last_use.map(|((file, config), state_dir)| last_store::remember(&state_dir, config, file))
        {
            tracing::warn!(%error, "the store's place could not be noted");
        }
        let poll_interval = poll_interval(self.poll_interval.or(get(&config.poll_interval).map(|one| one.0)), &swept);
        let retention = self.retention.or(get(&config.retention).map(|one| one.0)).unwrap_or(USUAL_RETENTION);
        let (store_location, is_shared) = (&fixed.store, fixed.share.is_some());
        let planner =
            Planner { connect, config: &config, store: &store, store_location, is_shared, poll_interval, retention };
        let greeting = Greeting::new(&swept);
        let has_sla = swept.iter().any(|(.., options)| {
            !options.deadline_queries.is_empty() || options.policies.all().any(Policy::has_deadline)
        });
        let (plan, recoveries) = planner.plan(swept)?;
        let (metrics, lag_flags) = (self.metrics.options(&config), self.lag_flags.clone());
        Ok(Setup {
            greeting: greeting.with(&config, &plan, &store, is_new_store),
            fixed,
            store,
            plan,
            omits_notify: config.omits_notify(),
            allows_no_pager: config.allow_no_pager,
            has_sla,
            rules: Rules { access, metrics, tls, poll_interval, flags, lag_flags, store_file, recoveries },
        })
    }

    /// Tokens have no flag, since other users of the machine can see a command line.
    fn access(&self, config: &Config, listen: SocketAddr) -> Result<Access, Failure> {
        let Tokens { read, mut write } = config.auth.tokens(|name| std::env::var(name).ok())?;
        let has_public_metrics = self.public_metrics || config.auth.public_metrics;
        let public_url = self.public_url.clone().or(get(&config.public_url)).and_then(|url| Url::parse(&url.0).ok());
        let without_token = match () {
            _ if !read.is_empty() || !write.is_empty() => Anonymous::Nothing,
            _ if self.allow_unauthenticated || config.auth.allow_unauthenticated => Anonymous::Everything,
            _ if listen.ip().is_loopback() => {
                Anonymous::OnLoopback { public_host: public_url.and_then(|url| url.host_str().map(String::from)) }
            }
            _ if has_public_metrics => Anonymous::Nothing,
            _ => {
                return Err(Failure::bad_input(format!(
                    "{listen} can be reached from other machines, and no token is set"
                ))
                .hint("set KVOUCH_READ_TOKEN, or pass --public-metrics or --allow-unauthenticated"));
            }
        };
        let mut token_file = None;
        if write.is_empty() {
            match local_token::read_or_make(listen.port()) {
                Ok((token, file)) => {
                    token_file = Some(file);
                    write.push((local_token::NAME.into(), token));
                }
                Err(error) => tracing::warn!(%error, "no token for writes could be made: set KVOUCH_WRITE_TOKEN"),
            }
        }
        Ok(Access { read, write, token_file, without_token, has_public_metrics })
    }
}

/// The folder for what the server on this port leaves to the next. A service or a container may have no home to write to.
pub fn state_dir(port: u16) -> Option<PathBuf> {
    let shared = local_token::state_dir().filter(|folder| std::fs::create_dir_all(folder).is_ok())?;
    Some(shared.join(format!("kvouch-{port}")))
}

/// An interval that was asked for is cut to what the SLAs allow, since `15m` for `15s` would lose every page.
fn poll_interval(asked: Option<Duration>, swept: &[(Text, Settings, LagOptions)]) -> Duration {
    let policies = || swept.iter().flat_map(|(.., options)| options.policies.all());
    let usual = || policies().filter_map(Policy::usual_poll_interval).fold(USUAL_POLL_INTERVAL, Duration::min);
    let allowed = policies().filter_map(Policy::longest_poll_interval).fold(asked.unwrap_or_else(usual), Duration::min);
    if let Some(asked) = asked.filter(|asked| allowed < *asked) {
        let (asked, allowed) = (words::duration(asked.as_secs_f64()), words::duration(allowed.as_secs_f64()));
        tracing::warn!(
            "a sweep every {asked} is too rare for the shortest SLA or stall_after, so there is one every {allowed}"
        );
    }
    allowed
}
