//! The command line.

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

use crate::app::config::Config;
use crate::app::config_command::ConfigCommand;
use crate::app::schema_command::SchemaCommand;
use crate::audit::command::AuditArgs;
use crate::backtest::command::BacktestArgs;
use crate::console::{Console, Output};
use crate::diff::args::DiffArgs;
use crate::doctor::command::DoctorArgs;
use crate::exit::{Exit, Failure};
use crate::flags::connect::ConnectArgs;
use crate::lag::command::LagArgs;
use crate::notify::command::NotifyCommand;
use crate::reconcile::args::ReconcileArgs;
use crate::recovery::args::RecoveryArgs;
use crate::recovery::context::Context;
use crate::recovery::sign_off::VerifyArgs;
use crate::replicas::command::ReplicasArgs;
use crate::serve::setup::ServeArgs;
use crate::store::command::CopyArgs;
use crate::trail::command::TrailArgs;

const EXIT_CODES: &str = "Exit codes: 0 passes, 1 fails, 2 bad usage, config or input, 3 can't tell, 4 could not run.";

/// Answers, with evidence, whether a Kafka pipeline is well.
#[derive(Debug, Parser)]
#[command(name = "kvouch", version, after_help = EXIT_CODES, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connect: ConnectArgs,
    /// JSON is one object a line; CSV is for findings
    #[arg(
        short,
        long,
        global = true,
        env = "KVOUCH_OUTPUT",
        value_enum,
        ignore_case = true,
        default_value_t,
        display_order = 900
    )]
    output: Output,
    /// Say more on standard error; twice shows each request
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 901)]
    verbose: u8,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Will the backlog be done before its deadline?
    #[command(after_help = EXIT_CODES)]
    Lag(Box<LagArgs>),
    /// Is written data still hidden from consumers, and why?
    #[command(after_help = EXIT_CODES)]
    Replicas(ReplicasArgs),
    /// Is a topic's copy complete? Names each record that is missing, duplicated or unexpected
    #[command(after_help = EXIT_CODES)]
    Diff(Box<DiffArgs>),
    /// Did every record arrive, once and on time? Joins the log with clients' receipts
    #[command(after_help = EXIT_CODES)]
    Audit(Box<AuditArgs>),
    /// Is every record of a topic right in its table? Names each row that is missing, stale or wrong
    #[command(after_help = EXIT_CODES)]
    Reconcile(Box<ReconcileArgs>),
    /// After a replay, is the state correct again? Accounts for every record, and reconciles
    #[command(after_help = EXIT_CODES)]
    Recovery(Box<RecoveryArgs>),
    /// Is a file of evidence sound, and who has signed it?
    Verify(VerifyArgs),
    /// Watch clusters continuously, with history, metrics, alerts and an API
    Serve(Box<ServeArgs>),
    /// Export a store's lag reports, alerts and lasting events, as JSON lines
    Trail(TrailArgs),
    /// Back a store up, or move it into PostgreSQL
    Store(CopyArgs),
    /// Try the config's receivers of notifications
    #[command(subcommand)]
    Notify(NotifyCommand),
    /// Try a policy on a recording: which alerts would have fired, and when?
    #[command(after_help = EXIT_CODES)]
    Backtest(Box<BacktestArgs>),
    /// Can each broker be reached, and which features work with your rights?
    Doctor(DoctorArgs),
    /// Check a config file, or print its schema
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Print a JSON Schema of what kvouch reads or writes
    #[command(subcommand)]
    Schema(SchemaCommand),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    Man { folder: std::path::PathBuf },
}

impl Cli {
    pub fn from_command_line() -> Self {
        let matches = Self::command().get_matches();
        // Clap's own conflicts count variables too, and a flag must beat a variable.
        let is_typed = |id: &str| {
            let arguments = matches
                .subcommand()
                .map(|(_, arguments)| arguments)
                .filter(|arguments| arguments.try_contains_id(id).is_ok_and(|is| is));
            arguments.is_some_and(|arguments| arguments.value_source(id) == Some(ValueSource::CommandLine))
        };
        if is_typed("sla") && is_typed("deadline") {
            Self::command().error(ErrorKind::ArgumentConflict, "'--sla' cannot be used with '--deadline'").exit();
        }
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let (Command::Serve(args), Some((_, given))) = (&mut cli.command, matches.subcommand()) {
            args.note_lag_flags(given);
        }
        cli
    }

    pub fn run(self) -> Result<Exit, Failure> {
        let log_format = if let Command::Serve(args) = &self.command { args.log_format } else { Default::default() };
        let _log = crate::logging::init(self.verbose, log_format, matches!(self.command, Command::Serve(_)));
        let has_findings = match &self.command {
            Command::Audit(args) => args.has_findings(),
            command => matches!(command, Command::Diff(_) | Command::Reconcile(_)),
        };
        if self.output == Output::Csv && !has_findings {
            return Err(Failure::bad_input("this command has no findings to write as CSV").hint("use -o json"));
        }
        let (flags, console) = (&self.connect, &mut Console::new(self.output));
        let load = || Config::from_flags(flags);
        let context = Context { flags, load_config: |flags| Ok(Config::from_flags(flags)?.recovery()) };
        match self.command {
            Command::Lag(args) => {
                load().and_then(|config| block_on(args.run(flags, &config.base, &config.slas, console)))
            }
            Command::Replicas(args) => block_on(args.run(flags, &load()?.base, console)),
            Command::Diff(args) => {
                let config = load()?;
                args.evidence.clone().keep("diff", &config.recovery().sign_off(), console, |console| {
                    run_on(&mut Builder::new_multi_thread(), args.run(flags, &config.base, &config.mirrors, console))
                })
            }
            Command::Audit(args) => {
                let config = load()?;
                let Config { base, mirrors, audits, .. } = &config;
                args.evidence.clone().keep("audit", &config.recovery().sign_off(), console, |console| {
                    run_on(&mut Builder::new_multi_thread(), args.run(flags, base, mirrors, audits, console))
                })
            }
            Command::Reconcile(args) => {
                let config = load()?.recovery();
                args.evidence.clone().keep("reconcile", &config.sign_off(), console, |console| {
                    run_on(&mut Builder::new_multi_thread(), args.run(flags, &config, console))
                })
            }
            Command::Recovery(args) => run_on(&mut Builder::new_multi_thread(), args.run(&context, console)),
            Command::Verify(args) => args.run(&context, console),
            Command::Serve(args) => {
                crate::allocator::return_freed_pages_at_once();
                // Requests are answered on other threads, so that a sweep's evaluation does not hold them up.
                run_on(Builder::new_multi_thread().worker_threads(2), args.run(flags))
            }
            Command::Trail(args) => block_on(args.run(flags, &load()?.base, console)),
            Command::Store(args) => block_on(args.run(&load()?.recovery(), console)),
            Command::Notify(command) => {
                let config = load()?;
                block_on(command.run(flags, &config.base, config.notify(), &config.page_url().0, console))
            }
            Command::Backtest(args) => load().and_then(|config| args.run(flags, &config.base, &config.slas, console)),
            Command::Doctor(args) => block_on(args.run(flags, &load()?.base, console)),
            Command::Config(command) => command.run(flags, console),
            Command::Schema(command) => command.run(console),
            Command::Man { folder } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Self::command(), &folder))
                .map(|()| Exit::Holds)
                .map_err(|error| Failure::could_not_run(format!("cannot write to {}: {error}", folder.display()))),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "kvouch", &mut script);
                console.write(|out| std::io::Write::write_all(out, &script))?;
                Ok(Exit::Holds)
            }
        }
    }
}

fn block_on(command: impl Future<Output = Result<Exit, Failure>>) -> Result<Exit, Failure> {
    run_on(&mut Builder::new_current_thread(), command)
}

fn run_on(builder: &mut Builder, command: impl Future<Output = Result<Exit, Failure>>) -> Result<Exit, Failure> {
    let runtime = builder.enable_all().build();
    let runtime = runtime.map_err(|error| Failure::could_not_run(format!("cannot start: {error}")))?;
    let exit = runtime.block_on(command);
    // A name look-up that hangs can't be cancelled, and must not keep the process alive.
    runtime.shutdown_background();
    exit
}
