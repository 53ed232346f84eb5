//! Runs a page's commands in one shell, as a reader would.
//!
//! Each `sh` block is run, and a `shell` block is not. A command must succeed, unless a comment beside it says
//! `# exits N`. A `text` block holds the output of the block before it. Figures and times differ from run to run, so
//! only its words must appear, in their order.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use kvouch_testbed::{Cluster, Port, Process, plugin, wait_until};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use super::is_updating;
use crate::harness::{Files, STATE_HOME, in_repository};

struct Step {
    commands: String,
    /// Where its output stands in the page.
    output: Option<Range<usize>>,
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    for (event, place) in Parser::new(page).into_offset_iter() {
        let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) = event else { continue };
        let inside = place.start + "```\n".len() + language.len()..place.end - "```".len();
        match (&*language, steps.last_mut()) {
            ("sh", _) => steps.push(Step { commands: page[inside].into(), output: None }),
            ("text", Some(step)) => step.output = Some(inside),
            _ => {}
        }
    }
    steps
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let plain = text.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
    plain.map(|word| word.trim_matches(|c: char| !c.is_alphabetic())).filter(|word| word.len() > "min".len())
}

pub struct Session {
    pub cluster: Cluster,
    pub files: Files,
    shell: Process,
    input: std::process::ChildStdin,
    /// Each address in the pages, and the one that stands for it.
    addresses: Vec<(&'static str, String)>,
    _ports: [Port; 2],
}

impl Session {
    pub fn new() -> Result<Self> {
        let (cluster, files, ports) =
            (Cluster::builder().start()?, Files::new()?, [Port::reserve()?, Port::reserve()?]);
        std::os::unix::fs::symlink(in_repository("examples"), files.path("examples"))?;
        let binaries = Path::new(env!("CARGO_BIN_EXE_kvouch")).with_file_name("");
        let mut bash = Command::new("bash");
        bash.current_dir(files.path("")).stdin(Stdio::piped()).env_clear().env("USER", "on-call");
        bash.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH")?));
        bash.env("PLUGIN", plugin::library()?).env("XDG_STATE_HOME", STATE_HOME);
        let mut shell = cluster.scratch().spawn(&mut bash)?;
        let [page, pager] = ports.each_ref().map(|port| port.address().port().to_string());
        let addresses = vec![("localhost:9092", cluster.bootstrap()), ("9380", page), ("9000", pager)];
        Ok(Self { input: shell.take_stdin()?, cluster, files, shell, addresses, _ports: ports })
    }

    /// Returns the standard output.
    pub fn run(&mut self, commands: &str) -> Result<String> {
        let script = self.addresses.iter().fold(commands.to_owned(), |text, (usual, own)| text.replace(usual, own));
        self.files.write(".step", format!("trap 'echo $? >> .codes' ERR\n{script}\ntrap - ERR\n"))?;
        self.files.write(".codes", "")?;
        fs::remove_file(self.files.path(".done")).ok();
        std::io::Write::write_all(&mut self.input, b"source .step < /dev/null > .out 2> .err; touch .done\n")?;
        let waited = wait_until("the commands have ended", || {
            Ok(self.files.path(".done").exists() || self.shell.ended()?.is_some())
        });
        let [out, err, codes] =
            [".out", ".err", ".codes"].map(|name| fs::read_to_string(self.files.path(name)).unwrap_or_default());
        println!("{script}{out}{err}");
        waited?;
        let expected = commands.lines().filter_map(|line| Some(line.split_once("# exits ")?.1));
        ensure!(codes.lines().eq(expected), "the commands ended with {codes:?}");
        Ok(self.addresses.iter().fold(out, |text, (usual, own)| text.replace(own, usual)))
    }

    pub fn follow(&mut self, page: &str) -> Result<()> {
        self.follow_part(page, 0..usize::MAX)
    }

    /// Runs only these of the page's `sh` blocks, which count from 0.
    pub fn follow_part(&mut self, page: &str, part: Range<usize>) -> Result<()> {
        let (path, mut changes) = (in_repository(page), Vec::new());
        let mut text = fs::read_to_string(&path)?;
        let steps = Vec::from_iter(steps(&text).into_iter().take(part.end).skip(part.start));
        ensure!(!steps.is_empty(), "{page} has no commands");
        for Step { commands, output } in steps {
            let (printed, Some(place)) = (self.run(&commands)?, output) else { continue };
            let mut said = words(&printed);
            let lacking = words(&text[place.clone()]).find(|word| !said.any(|own| own == *word));
            if lacking.is_some() || place.is_empty() {
                ensure!(is_updating(), "{page} shows {lacking:?}, which was not printed there");
                changes.push((place, printed.clone()));
            }
        }
        for (place, printed) in changes.into_iter().rev() {
            text.replace_range(place, &printed);
            fs::write(&path, &text)?;
        }
        Ok(())
    }
}
