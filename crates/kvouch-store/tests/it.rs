//! One suite, run on SQLite and on a real PostgreSQL.

use std::time::Duration;

use anyhow::Result;
use kvouch_core::Timestamp;
use kvouch_store::{
    Batch, Checkpoint, Duty, Notification, Point, Store, StoreError, TrailEntry, TrailKind, TrailQuery,
};
use kvouch_testbed::{Postgres, Scratch};

const AWKWARD: &str = "g'\"\n\0$1 <b>;--";
const DAY: Duration = Duration::from_secs(86_400);

macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn sqlite() -> Result<()> {
                let scratch = Scratch::new()?;
                $test(&scratch.path().join("kvouch.db").to_string_lossy()).await
            }

            #[tokio::test]
            async fn postgres() -> Result<()> {
                $test(&Postgres::start()?.url()).await
            }
        }
    )*};
}

on_both!(
    a_batch_comes_back_whole_and_once,
    a_fenced_writer_stores_nothing,
    history_is_rolled_up_and_events_outlast_it,
    points_for_less_than_a_minute_lie_among_the_others_and_are_rolled_up
);

fn at(minute: i64) -> Timestamp {
    Timestamp::from_millis(1_800_000_000_000 + minute * 60_000)
}

fn point(minute: i64, lag: Option<u64>) -> Point {
    Point {
        group_id: AWKWARD.into(),
        topic: "t".into(),
        at: at(minute),
        width: Duration::from_secs(60),
        verdict: u8::from(minute == 7) * 3,
        lag,
        oldest_unread_age_seconds: None,
        drain_eta_seconds: Some(1.5),
        remaining_budget_seconds: Some(-minute as f64),
        consumed_per_second: Some(minute as f64),
        produced_per_second: None,
    }
}

fn entry(id: &str, kind: TrailKind) -> TrailEntry {
    TrailEntry {
        id: id.into(),
        at: at(0),
        kind,
        group_id: Some(AWKWARD.into()),
        topic: None,
        json: format!("\"{id}\""),
    }
}

fn checkpoint(key: &str, state: &[u8]) -> Checkpoint {
    Checkpoint { key: key.into(), version: 1, state: state.into() }
}

fn batch() -> Batch {
    let notification = |id: &str| Notification {
        id: id.into(),
        receiver: "hook".into(),
        fingerprint: u64::MAX,
        at: at(0),
        json: "{}".into(),
    };
    Batch {
        windows: Vec::new(),
        checkpoints: vec![checkpoint("a", b"1"), checkpoint(&AWKWARD.repeat(2000), b"\0\xff")],
        points: vec![point(0, Some(u64::MAX / 2)), point(1, None)],
        trail: vec![entry("z", TrailKind::Lag), entry("y", TrailKind::Event)],
        notifications: vec![notification("z-firing"), notification("a-resolved")],
    }
}

async fn waiting(store: &Store) -> Result<Vec<Notification>> {
    Ok(store.waiting(0, 10).await?.into_iter().map(|(_, notification)| notification).collect())
}

async fn trail(store: &Store, query: TrailQuery) -> Result<Vec<String>> {
    Ok(store.trail(TrailQuery { limit: 10, ..query }).await?.into_iter().map(|(_, json)| json).collect())
}

async fn a_batch_comes_back_whole_and_once(location: &str) -> Result<()> {
    assert!(matches!(Store::open_existing(location).await, Err(StoreError::BadInput(_))));
    let writer = Store::open(location).await?;
    let epoch = writer.claim(&Duty::Sweep("main".into())).await?;
    writer.commit("main", epoch, batch()).await?;
    writer.settle(vec![("hook".into(), "z-firing".into())]).await?;
    writer.commit("main", epoch, batch()).await?;

    let store = Store::open(location).await?;
    assert_eq!(store.checkpoints("main", "").await?, batch().checkpoints);
    assert_eq!(store.history("main", AWKWARD, "t", at(0), at(5), 10).await?, batch().points);
    assert_eq!(store.history("other", AWKWARD, "t", at(0), at(5), 10).await?, []);
    assert_eq!(waiting(&store).await?, batch().notifications[1..]);
    assert_eq!(
        trail(&store, TrailQuery { group_id: Some(AWKWARD.into()), until: Some(at(0)), ..Default::default() }).await?,
        ["\"z\"", "\"y\""]
    );
    assert!(trail(&store, TrailQuery { since: Some(at(1)), ..Default::default() }).await?.is_empty());

    store
        .commit(
            "main",
            epoch,
            Batch { checkpoints: vec![checkpoint("a", b"2"), checkpoint("a", b"")], ..Batch::default() },
        )
        .await?;
    assert_eq!(store.checkpoints("main", "").await?, batch().checkpoints[1..]);
    Ok(())
}

async fn a_fenced_writer_stores_nothing(location: &str) -> Result<()> {
    let (first, second) = tokio::try_join!(Store::open(location), Store::open(location))?;
    let epoch = first.claim(&Duty::Sweep("main".into())).await?;
    second.claim(&Duty::Sweep("main".into())).await?;
    assert!(first.commit("main", epoch, batch()).await.is_err_and(|error| error.is_fenced()));
    assert_eq!((second.checkpoints("main", "").await?, waiting(&second).await?), (vec![], vec![]));
    Ok(())
}

async fn history_is_rolled_up_and_events_outlast_it(location: &str) -> Result<()> {
    let store = Store::open(location).await?;
    let points = (0..30).map(|minute| point(minute, (minute < 15).then_some(100 - minute as u64))).collect();
    store.commit("main", store.claim(&Duty::Sweep("main".into())).await?, Batch { points, ..batch() }).await?;

    store.tidy(at(6 * 60 + 20), DAY).await?;
    let history = store.history("main", AWKWARD, "t", at(0), at(30), 100).await?;
    assert_eq!(
        history[0],
        Point {
            width: Duration::from_secs(900),
            verdict: 3,
            remaining_budget_seconds: Some(-14.0),
            consumed_per_second: Some(7.0),
            ..point(0, Some(100))
        }
    );
    assert_eq!(history[1..], (15..30).map(|minute| point(minute, None)).collect::<Vec<_>>());

    store.tidy(at(2 * 24 * 60), DAY).await?;
    assert_eq!(store.history("main", AWKWARD, "t", at(0), at(30), 100).await?, []);
    assert_eq!(trail(&store, TrailQuery::default()).await?, ["\"y\""]);
    Ok(())
}

async fn points_for_less_than_a_minute_lie_among_the_others_and_are_rolled_up(location: &str) -> Result<()> {
    let store = Store::open(location).await?;
    let short = |minute, second, lag| Point {
        at: at(minute).plus(second),
        width: Duration::from_secs(4),
        ..point(minute, Some(lag))
    };
    let points = vec![point(0, Some(1)), short(1, 0.0, 9), short(1, 4.0, 2), point(2, Some(3)), short(16, 8.0, 4)];
    store
        .commit("main", store.claim(&Duty::Sweep("main".into())).await?, Batch { points: points.clone(), ..batch() })
        .await?;
    let history = |since, until| store.history("main", AWKWARD, "t", since, until, 100);
    assert_eq!(history(at(0), at(30)).await?, points);
    assert_eq!(history(at(1).plus(4.0), at(1).plus(4.0)).await?, points[2..3]);

    store.tidy(at(6 * 60 + 20), DAY).await?;
    let kept: Vec<_> = history(at(0), at(30)).await?.iter().map(|one| (one.at, one.width.as_secs(), one.lag)).collect();
    assert_eq!(kept, [(at(0), 900, Some(9)), (at(16).plus(8.0), 4, Some(4))]);
    Ok(())
}

#[tokio::test]
async fn a_store_from_a_newer_release_is_refused_untouched() -> Result<()> {
    let newer = "CREATE TABLE kvouch_schema (version BIGINT); INSERT INTO kvouch_schema VALUES (999)";
    let (scratch, postgres) = (Scratch::new()?, Postgres::start()?);
    let path = scratch.path().join("newer.db");
    rusqlite::Connection::open(&path)?.execute_batch(newer)?;
    postgres.sql(newer)?;
    let before = std::fs::read(&path)?;

    for location in [path.to_string_lossy().into(), postgres.url()] {
        assert!(matches!(Store::open(&location).await, Err(StoreError::TooNew { found: 999, .. })));
    }
    assert_eq!(std::fs::read(&path)?, before);
    assert_eq!(postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")?.trim(), "kvouch_schema");
    Ok(())
}

#[tokio::test]
async fn postgres_may_go_away_and_come_back_and_its_password_is_never_shown() -> Result<()> {
    let mut postgres = Postgres::start()?;
    let store = Store::open(&postgres.url().replace("tester@", "tester:hunter2@")).await?;
    let epoch = store.claim(&Duty::Sweep("main".into())).await?;
    postgres.stop()?;
    assert!(
        store
            .commit("main", epoch, batch())
            .await
            .is_err_and(|error| !error.is_fenced() && !error.to_string().contains("hunter2"))
    );
    postgres.resume()?;
    store.commit("main", epoch, batch()).await?;
    assert_eq!(postgres.sql("SELECT COUNT(*) FROM kvouch_outbox")?.trim(), "2");
    Ok(())
}
