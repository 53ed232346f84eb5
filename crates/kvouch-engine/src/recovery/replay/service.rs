//! Begins, drives and resumes replays.

use std::sync::Arc;

use kvouch_core::recovery::replay::{Preflight, ReplayCheckpoint, SILENCE, ServerRequest};
use kvouch_core::recovery::{Act, Actor, Hazard, ReplayState, Run, Status};
use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use super::checkpoint_writer::{CheckpointWriter, keep_current};
use super::driver::{StopReason, send_all};
use super::preflight::{ReplayRequest, preflight};
use super::setup::{ReplaySetup, refuse_stopped};
use super::weaker_evidence::{dead_letter_ends, weaker_evidence};
use crate::recovery::actions::{Actions, text};
use crate::recovery::clusters::Clusters;
use crate::recovery::runs::{Runs, json, now, parse, refuse_closed};
use crate::recovery::{Action, ActionRequest, CouldNotRun, Refused, Result};
use crate::scan::Scanner;

/// The replays that a server drives at once. Each takes memory, and outlives a reload of the config.
static SERVER_TURNS: Semaphore = Semaphore::const_new(4);

#[derive(Clone)]
pub struct Replays {
    pub(in crate::recovery) runs: Runs,
    pub(in crate::recovery) actions: Actions,
    pub(in crate::recovery) clusters: Clusters,
    pub(in crate::recovery) scanner: Arc<Scanner>,
}

/// A replay that this process alone may drive.
pub struct ClaimedReplay {
    setup: ReplaySetup,
    writer: CheckpointWriter,
    allow: Vec<Hazard>,
}

impl Replays {
    /// The cluster of a run's source, and that of its replay's target if it has one.
    pub async fn clusters_of(&self, id: &str) -> Result<(String, Option<String>)> {
        let Run { contract, cluster, .. } = self.runs.started(id).await?.run;
        Ok((cluster, contract.replay.and_then(|replay| Some(replay.cluster()?.into()))))
    }

    pub async fn preflight(&self, id: &str, request: &ReplayRequest) -> Result<Preflight> {
        preflight(&self.setup(id).await?, &self.scanner, request).await
    }

    /// Goes ahead with what a preflight has shown. Whoever has driven the replay so far can no longer do so.
    pub async fn claim(&self, plan: &Preflight, request: &ReplayRequest) -> Result<ClaimedReplay> {
        self.claim_for(None, plan, request).await
    }

    /// Returns once the replay has begun, if the request asks for that and the preflight is ready.
    pub async fn start_on_server(&self, id: &str, request: ReplayRequest) -> Result<Preflight> {
        let turn = request.execute.then(|| SERVER_TURNS.try_acquire()).transpose();
        let turn = turn.map_err(|_| CouldNotRun("too many replays are under way".into()))?;
        let plan = self.preflight(id, &request).await?;
        if turn.is_some() && plan.ready {
            let noted = ServerRequest { by: request.by.name.clone(), allow: request.allow.clone() };
            self.drive_in_background(self.claim_for(Some(noted), &plan, &request).await?, turn);
        }
        Ok(plan)
    }

    /// Goes on with a server's replay whose checkpoint stands still for several heartbeats. The wait is timed here, since
    /// the clock of the other server may be off.
    pub(in crate::recovery) async fn resume_if_abandoned(&self, id: &str) -> Result<()> {
        let (store, key) = (&self.runs.store, self.runs.started(id).await?.key);
        let Some(stored) = store.replay(key).await? else { return Ok(()) };
        let checkpoint: ReplayCheckpoint = parse("replay", &stored.1)?;
        let Some(ServerRequest { by, allow }) = checkpoint.unfinished_request().cloned() else { return Ok(()) };
        tokio::time::sleep(SILENCE).await;
        if store.replay(key).await?.as_ref() != Some(&stored) {
            return Ok(());
        }
        let (turn, request) = (
            SERVER_TURNS.acquire().await.ok(),
            ReplayRequest { by: by.into(), execute: true, allow, latest_per_key: false },
        );
        let ready = match self.preflight(id, &request).await.and_then(|plan| refuse_unready(&plan).map(|()| plan)) {
            Ok(plan) => Ok((self.setup(id).await?, plan)),
            Err(refusal @ Refused(_)) => Err(refusal),
            Err(error) => return Err(error),
        };
        let is_wanted = self.runs.started(id).await?.run.wants_replay();
        let claimed = if is_wanted { store.claim_idle_replay(stored).await? } else { None };
        let Some(mut writer) = claimed.map(|stored| CheckpointWriter::new(store.clone(), stored)).transpose()? else {
            return Ok(());
        };
        match (&ready, &mut writer.checkpoint) {
            (Ok((_, plan)), checkpoint) => checkpoint.follow(plan),
            // Only a person can lift a refusal, so the replay ends here and is not examined again.
            (Err(refusal), ReplayCheckpoint { progress, .. }) => {
                (progress.state, progress.reason) = (ReplayState::Interrupted, Some(refusal.to_string()));
            }
        }
        writer.save().await?;
        self.drive_in_background(ClaimedReplay { setup: ready?.0, writer, allow: request.allow }, turn);
        tracing::info!(run = id, by = request.by.name, "a replay was resumed");
        Ok(())
    }

    /// The status says how the replay has ended.
    pub async fn drive(&self, ClaimedReplay { setup, writer, allow }: ClaimedReplay) -> Result<Status> {
        let writer = Mutex::new(writer);
        let outcome = tokio::select! {
            outcome = send_all(&setup, &self.scanner, &writer, &allow) => outcome,
            error = keep_current(&writer) => Err(error),
        };
        let mut writer = writer.into_inner();
        let ReplayCheckpoint { progress, is_halted, has_met_faults, .. } = &mut writer.checkpoint;
        *has_met_faults |= matches!(outcome, Ok(Some(StopReason::Faults(_))));
        *is_halted = matches!(outcome, Ok(Some(StopReason::Guard(_))));
        (progress.state, progress.reason) = match &outcome {
            Ok(None) => (ReplayState::Finished, None),
            Ok(Some(StopReason::Asked)) => (ReplayState::Stopped, Some("somebody has stopped the run".into())),
            Ok(Some(StopReason::Guard(why) | StopReason::Faults(why))) => {
                // The run is stopped first, so that a kill just now can't let the replay carry on unasked.
                let note = Some(why[..why.floor_char_boundary(1000)].into());
                self.actions.act(setup.id(), ActionRequest { by: "kvouch".into(), note, action: Action::Stop }).await?;
                (ReplayState::Stopped, Some(why.clone()))
            }
            Err(error) => (ReplayState::Interrupted, Some(error.to_string())),
        };
        let saved = writer.save().await;
        outcome.and(saved)?;
        self.runs.status(setup.id(), None).await
    }

    /// Where a replayed run has no decision at all, this asks Kafka what has become of the copies.
    pub async fn status_with_weaker_evidence(&self, id: &str, group: Option<String>) -> Result<Status> {
        let (mut status, started) = (self.runs.status(id, group).await?, self.runs.started(id).await?);
        let is_silent = status.figures.unaccounted == status.figures.expected
            && status.figures.retrying == 0
            && status.observed_by.is_none();
        if let Some(checkpoint) =
            self.runs.replay(started.key).await?.filter(|_| is_silent && started.run.closed_at.is_none())
        {
            let (store, group) = (&self.runs.store, status.group_id.as_deref());
            status.weaker_evidence = Some(weaker_evidence(store, &self.clusters, &started, &checkpoint, group).await);
        }
        Ok(status)
    }

    async fn setup(&self, id: &str) -> Result<ReplaySetup> {
        ReplaySetup::load(&self.runs, &self.clusters, id).await
    }

    async fn claim_for(
        &self,
        server: Option<ServerRequest>,
        plan: &Preflight,
        request: &ReplayRequest,
    ) -> Result<ClaimedReplay> {
        refuse_unready(plan)?;
        let (setup, by) = (
            self.setup(&plan.run_id).await?,
            Actor { name: text("who does it", &request.by.name)?, ..request.by.clone() },
        );
        let allowed: Vec<&str> = request.allow.iter().map(|hazard| hazard.name()).collect();
        let note = (!allowed.is_empty()).then(|| format!("allowed {}", allowed.join(", ")));
        let note_request = |run: &mut Run| {
            refuse_closed(run)?;
            refuse_stopped(run)?;
            let act = by.act(now(), "replayed", note.clone());
            run.outdate();
            if run.acts.last().is_none_or(|last| Act { at: act.at, ..last.clone() } != act) {
                run.acts.push(act);
            }
            Ok(None)
        };
        self.runs.change(setup.id(), note_request).await?;
        let (store, dead_letter_ends) = (&self.runs.store, dead_letter_ends(&setup).await);
        let first = ReplayCheckpoint { dead_letter_ends, ..ReplayCheckpoint::new(setup.to_cluster.clone(), now()) };
        let mut writer =
            CheckpointWriter::new(store.clone(), store.claim_replay(setup.started.key, json(&first)).await?)?;
        writer.checkpoint.follow(plan);
        writer.checkpoint.carry_on(now());
        writer.checkpoint.server_request = server;
        writer.checkpoint.latest_per_key |= request.latest_per_key || setup.replay.latest_per_key;
        let allowed = &mut writer.checkpoint.progress.allowed;
        allowed.extend(&request.allow);
        allowed.sort_unstable();
        allowed.dedup();
        writer.save().await?;
        Ok(ClaimedReplay { setup, writer, allow: request.allow.clone() })
    }

    fn drive_in_background(&self, claimed: ClaimedReplay, turn: Option<SemaphorePermit<'static>>) {
        let (replays, run) = (self.clone(), claimed.setup.id().to_owned());
        tokio::spawn(async move {
            if let (Err(error), _) = (replays.drive(claimed).await, turn) {
                tracing::warn!(run, %error, "a replay was interrupted");
            }
        });
    }
}

fn refuse_unready(plan: &Preflight) -> Result<()> {
    if plan.ready {
        Ok(())
    } else {
        Err(Refused(format!("the preflight has found a hazard: to go ahead, pass {}", plan.way_ahead())))
    }
}
