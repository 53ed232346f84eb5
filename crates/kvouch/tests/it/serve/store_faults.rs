//! Pages get through whatever the store does, and the store catches up afterwards.

use anyhow::Result;
use kvouch_testbed::{
    Application, Line, Postgres, Produce, Relay, Settings, Signal, Surroundings, Topic, Webhook, jars, wait_until,
};
use serde_json::Value;

use super::server::Server;
use crate::harness::{COULD_NOT_RUN, Copies, HOLDS, Scene, kvouch, run, shared};

fn config(receiver: &Webhook) -> String {
    format!("notify: [{{webhook: '{}'}}]", receiver.url())
}

fn flags(groups: &str, store: &str) -> String {
    format!("-b {} -g {groups} -t {groups}* --sla 1h --stall-after 3s --store {store}", shared().bootstrap())
}

fn pages(receiver: &Webhook) -> Vec<Value> {
    receiver.posts(true).into_iter().map(|post| post.body).filter(|body| body["alert"] == "backlog_at_risk").collect()
}

/// The application reads two topics, and is killed with the store running or stopped.
fn kill_streams(name: &'static str, stops_store: bool) -> Result<()> {
    let (kafka, mut postgres, receiver) = (shared().driver(), Postgres::start()?, Webhook::start(None)?);
    let [orders, refunds, output] = ["orders", "refunds", "output"].map(|topic| format!("{name}-{topic}"));
    kafka.create_topics(&[&orders, &refunds, &output].map(|topic| Topic::new(topic, 2)))?;
    let inputs = [orders, refunds];
    kafka.produce(Produce::to_each(&inputs).count(10))?;
    let application = Application::start(jars::DEFAULT_KAFKA)?;
    let settings = Settings::default().with("bootstrap.servers", shared().bootstrap()).with("application.id", name);
    let _streams = application.streams(&inputs.join(","), &output, &settings)?;
    wait_until("all is committed", || Ok(kafka.committed(name)? == 20))?;
    let mut server = Server::start(&config(&receiver), &flags(name, &postgres.url()))?;

    if stops_store {
        postgres.stop()?;
    }
    application.kill()?;
    kafka.produce(Produce::to_each(&inputs).count(10))?;
    for topic in &inputs {
        receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("severity", "page"), ("topic", topic)])?;
    }
    if stops_store {
        let outage = receiver.wait_for_alert(&[("alert", "store_unavailable"), ("state", "firing")])?;
        assert!(server.metrics()?.contains("kvouch_store_up{cluster=\"default\"} 0"));
        postgres.resume()?;
        assert_eq!(
            receiver.wait_for_alert(&[("alert", "store_unavailable"), ("outcome", "recovered")])?["id"],
            outage["id"]
        );
    }
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    server.launch()?;
    server.sweeps(3)?;
    let mut stored: Vec<Value> =
        serde_json::from_value(server.api("trail", &[("type", "alert"), ("group", name)])?["items"].take())?;
    let mut sent = pages(&receiver);
    [&mut stored, &mut sent].into_iter().for_each(|all| all.sort_by_key(|alert| alert["id"].to_string()));
    assert_eq!((sent.len(), &sent), (2, &stored), "each page is sent once, and stored as it was sent");
    Ok(())
}

#[test]
fn a_killed_streams_application_pages_for_each_of_its_topics() -> Result<()> {
    kill_streams("killed-streams", false)
}

#[test]
fn a_killed_streams_application_pages_while_postgresql_is_stopped() -> Result<()> {
    kill_streams("storeless-streams", true)
}

#[test]
fn a_page_goes_out_while_the_store_hangs_and_its_wait_shows_in_the_metrics() -> Result<()> {
    let (scene, postgres) = (Scene::backlog("hanging-store", 5, 5)?, Postgres::start()?);
    let (line, receiver) = (Relay::start(postgres.address())?, Webhook::start(Some("503 Busy"))?);
    let server = Server::start(&config(&receiver), &flags(scene.name, &Postgres::url_at(line.address())))?;
    line.set(Line::Held);
    scene.produce(5)?;
    receiver.wait_for(2, false)?;
    assert!(!server.metrics()?.contains("kvouch_outbox_wait_seconds{receiver=\"webhook\"} 0\n"));
    receiver.accept();
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    scene.commit(&[(0, 10)])?;
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "resolved")]).map(drop)
}

#[test]
fn a_page_goes_out_while_the_disk_is_full_and_a_stop_says_what_was_not_stored() -> Result<()> {
    let (scene, disk, receiver) = (Scene::backlog("full-disk", 5, 5)?, Surroundings::new()?, Webhook::start(None)?);
    let mut postgres = Postgres::start_with(disk.env())?;
    let mut server = Server::start(&config(&receiver), &flags(scene.name, &postgres.url()))?;
    disk.set_disk_full(true)?;
    scene.produce(5)?;
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    receiver.wait_for_alert(&[("alert", "store_unavailable"), ("state", "firing")])?;
    assert_eq!(server.end(Signal::TERM)?, Some(COULD_NOT_RUN));
    assert!(server.log().contains("never stored"));
    disk.set_disk_full(false)?;
    postgres.stop().ok();
    Ok(())
}

#[test]
fn a_server_that_starts_without_its_store_pages_and_later_ends_the_alerts_of_both_runs() -> Result<()> {
    let (scene, mut postgres, receiver) =
        (Scene::backlog("late-store", 5, 1)?, Postgres::start()?, Webhook::start(None)?);
    let mut server = Server::start(&config(&receiver), &flags(scene.name, &postgres.url()))?;
    receiver.wait_for(1, true)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    postgres.stop()?;
    server.launch()?;
    wait_until("it pages without knowing that it has", || Ok(pages(&receiver).len() == 2))?;

    postgres.resume()?;
    wait_until("the store is back", || Ok(server.metrics()?.contains("kvouch_store_up{cluster=\"default\"} 1")))?;
    server.sweeps(2)?;
    assert_eq!(pages(&receiver).len(), 2, "nothing is resolved while the group is stalled");
    scene.commit(&[(0, 5)])?;
    wait_until("both are resolved", || Ok(pages(&receiver).len() == 4))?;
    let ids = |state: &str| {
        let alike = pages(&receiver).into_iter().filter(|page| page["state"] == state);
        std::collections::BTreeSet::from_iter(alike.map(|page| page["id"].to_string()))
    };
    assert_eq!(ids("resolved"), ids("firing"));
    Ok(())
}

#[test]
fn a_page_that_was_sent_without_the_store_is_resolved_after_a_crash() -> Result<()> {
    let (scene, mut postgres, receiver) = (Scene::backlog("spooled", 5, 5)?, Postgres::start()?, Webhook::start(None)?);
    let mut server = Server::start(&config(&receiver), &flags(scene.name, &postgres.url()))?;
    postgres.stop()?;
    scene.produce(5)?;
    let page = receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    let outage = receiver.wait_for_alert(&[("alert", "store_unavailable"), ("state", "firing")])?;
    server.sweeps(2)?;
    server.end(Signal::KILL)?;
    postgres.resume()?;
    server.launch()?;
    wait_until("the stall is found again", || Ok(pages(&receiver).len() == 2))?;
    scene.commit(&[(0, 10)])?;
    for id in [page, outage].iter().filter_map(|alert| alert["id"].as_str()) {
        receiver.wait_for_alert(&[("id", id), ("state", "resolved")])?;
    }
    Ok(())
}

#[test]
fn a_page_that_fires_and_ends_without_the_store_and_across_a_crash_ends_once() -> Result<()> {
    let (scene, mut postgres, receiver) =
        (Scene::backlog("ends-once", 5, 5)?, Postgres::start()?, Webhook::start(None)?);
    let mut server = Server::start(&config(&receiver), &flags(scene.name, &postgres.url()))?;
    postgres.stop()?;
    scene.produce(5)?;
    let page = receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    server.sweeps(2)?;
    server.end(Signal::KILL)?;
    server.launch()?;
    wait_until("the stall is found again", || Ok(pages(&receiver).len() == 2))?;
    scene.commit(&[(0, 10)])?;
    receiver.wait_for_alert(&[("id", page["id"].as_str().unwrap_or_default()), ("state", "resolved")])?;
    postgres.resume()?;
    server.wait_until_settled(&postgres.url())?;
    // An alert that was taken up again would have ended by then.
    server.sweeps(15)?;
    assert_eq!(pages(&receiver).iter().filter(|one| one["id"] == page["id"] && one["state"] == "resolved").count(), 1);
    Ok(())
}

#[test]
fn an_end_that_was_neither_stored_nor_delivered_is_sent_after_a_restart_and_a_new_stall_pages() -> Result<()> {
    let (scene, mut postgres, receiver) =
        (Scene::backlog("spooled-end", 5, 1)?, Postgres::start()?, Webhook::start(None)?);
    let mut server = Server::start(&config(&receiver), &flags(scene.name, &postgres.url()))?;
    let page = receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    server.wait_until_settled(&postgres.url())?;
    postgres.stop()?;
    receiver.refuse("503 Busy");
    scene.commit(&[(0, 5)])?;
    server.until("lag", &[], |lag| lag["total_lag"] == 0 && !lag["alerts"].to_string().contains("backlog_at_risk"))?;
    server.sweeps(1)?;
    assert_eq!(server.end(Signal::TERM)?, Some(COULD_NOT_RUN));
    scene.produce(5)?;
    postgres.resume()?;
    receiver.accept();
    server.launch()?;
    wait_until("the new stall has paged", || {
        Ok(pages(&receiver).iter().any(|one| one["state"] == "firing" && one["id"] != page["id"]))
    })?;
    let end = &pages(&receiver)[1];
    assert_eq!([&end["id"], &end["state"]], [&page["id"], &"resolved".into()]);
    Ok(())
}

#[test]
fn instances_that_start_without_their_store_page_too() -> Result<()> {
    let (scene, mut postgres, receiver) =
        (Scene::backlog("late-shared", 5, 1)?, Postgres::start()?, Webhook::start(None)?);
    postgres.stop()?;
    let start = || Server::start(&config(&receiver), &format!("{} --share late", flags(scene.name, &postgres.url())));
    let servers = [start()?, start()?];
    wait_until("each pages", || Ok(pages(&receiver).len() == 2))?;
    postgres.resume()?;
    let sweeps = |server: &Server| server.metrics().map(|metrics| metrics.contains("duty=\"sweep\""));
    wait_until("one sweeps", || Ok(sweeps(&servers[0])? != sweeps(&servers[1])?))?;
    scene.commit(&[(0, 5)])?;
    wait_until("each page is resolved", || {
        Ok(pages(&receiver).iter().filter(|page| page["state"] == "resolved").count() == 2)
    })
}

#[test]
fn a_page_that_a_stopped_instance_never_stored_is_resolved_although_another_has_taken_over() -> Result<()> {
    let (scene, mut postgres, receiver) =
        (Scene::backlog("taken-over", 5, 5)?, Postgres::start()?, Webhook::start(None)?);
    let flags = format!("{} --share taken", flags(scene.name, &postgres.url()));
    let mut first = Server::start(&config(&receiver), &flags)?;
    first.sweeps(1)?;
    postgres.stop()?;
    scene.produce(5)?;
    let page = receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    first.end(Signal::TERM)?;
    postgres.resume()?;
    let _second = Server::start(&config(&receiver), &flags)?;
    first.launch()?;
    let end = receiver.wait_for_alert(&[("id", page["id"].as_str().unwrap_or_default()), ("state", "resolved")])?;
    let successor = first.until("alerts", &[], |alert| alert["state"] == "firing")?["id"].take();
    assert!(end["reason"].to_string().contains(successor.as_str().unwrap_or("its id")), "{end}");
    assert!(!first.metrics()?.contains("duty=\"sweep\""));
    Ok(())
}

#[test]
fn a_receiver_that_comes_back_gets_the_ends_of_a_cluster_that_was_removed_meanwhile() -> Result<()> {
    let (_scene, receiver) = (Scene::backlog("comes-back", 5, 1)?, Webhook::start(None)?);
    let cluster = |name| format!("clusters: {{{name}: {{bootstrap_servers: '{}'}}}}\n", shared().bootstrap());
    let mut server = Server::start(&(cluster("old") + &config(&receiver)), "-g comes-back --sla 1h --stall-after 3s")?;
    let page = receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    let other = Webhook::start(None)?;
    server.reload(&(cluster("new") + &format!("notify: [{{name: other, webhook: '{}'}}]", other.url())))?;
    server.sweeps(5)?;
    server.reload(&(cluster("new") + &config(&receiver)))?;
    receiver.wait_for_alert(&[("id", page["id"].as_str().unwrap_or_default()), ("state", "resolved")])?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    Ok(())
}

#[test]
fn when_the_sweeping_instance_dies_with_the_store_another_pages() -> Result<()> {
    let (scene, mut postgres, receiver) =
        (Scene::backlog("both-die", 5, 1)?, Postgres::start()?, Webhook::start(None)?);
    let later = Scene::new("both-die-later", 1)?;
    later.kafka.commit(scene.name, later.name, &[(0, 0)])?;
    let start = || Server::start(&config(&receiver), &format!("{} --share die", flags(scene.name, &postgres.url())));
    let (mut sweeper, survivor) = (start()?, start()?);
    survivor.until("alerts", &[], |alert| alert["state"] == "firing")?;
    receiver.wait_for(1, true)?;
    postgres.stop()?;
    sweeper.end(Signal::KILL)?;
    later.produce(5)?;
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("topic", later.name)])?;
    receiver.wait_for_alert(&[("alert", "store_unavailable")]).map(drop)
}

#[test]
fn a_store_that_keeps_coming_back_for_a_moment_does_not_keep_a_survivor_from_paging() -> Result<()> {
    let (scene, postgres, receiver) = (Scene::backlog("flapping", 5, 5)?, Postgres::start()?, Webhook::start(None)?);
    let line = Relay::start(postgres.address())?;
    let flags = format!("{} --share flapping", flags(scene.name, &Postgres::url_at(line.address())));
    let (mut sweeper, survivor) =
        (Server::start(&config(&receiver), &flags)?, Server::start(&config(&receiver), &flags)?);
    survivor.sweeps(1)?;
    line.set(Line::Cut);
    sweeper.end(Signal::KILL)?;
    scene.produce(5)?;
    // The line is cut again as soon as the survivor has a session, and so within the holders' head start.
    let has_session = || Ok(postgres.sql("SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory'")?.trim() != "0");
    wait_until("the survivor pages", || {
        wait_until("no session is left", || has_session().map(|has| !has))?;
        line.set(Line::Open);
        wait_until("the survivor has a session", has_session)?;
        line.set(Line::Cut);
        Ok(!pages(&receiver).is_empty())
    })
}

#[test]
fn a_store_that_is_restored_from_a_backup_does_not_stop_its_server() -> Result<()> {
    let (scene, postgres, receiver) = (Scene::backlog("restored", 5, 5)?, Postgres::start()?, Webhook::start(None)?);
    let mut server = Server::start(&config(&receiver), &flags(scene.name, &postgres.url()))?;
    postgres.sql("UPDATE kvouch_duty SET epoch = epoch - 1")?;
    scene.produce(5)?;
    server.wait_until_settled(&postgres.url())?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    Ok(())
}

#[test]
fn an_instance_that_gets_a_lock_and_cannot_write_its_claim_pages() -> Result<()> {
    let (scene, postgres, receiver) = (Scene::backlog("read-only", 5, 1)?, Postgres::start()?, Webhook::start(None)?);
    tokio::runtime::Runtime::new()?.block_on(kvouch_store::Store::open(&postgres.url()))?;
    postgres.sql("ALTER DATABASE postgres SET default_transaction_read_only = on")?;
    let mut server = Server::prepare(
        &config(&receiver),
        &format!("{} --share read-only", flags(scene.name, &postgres.url())),
        Vec::new(),
    )?;
    server.spawn()?;
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    let outage = receiver.wait_for_alert(&[("alert", "store_unavailable"), ("state", "firing")])?;
    assert!(outage["reason"].as_str().is_some_and(|why| why.contains("read-only")), "{outage}");
    Ok(())
}

#[test]
fn an_alert_whose_checkpoint_is_damaged_is_not_ended_while_its_group_is_stalled() -> Result<()> {
    let (scene, postgres, receiver) = (Scene::backlog("damaged", 5, 1)?, Postgres::start()?, Webhook::start(None)?);
    let mut server = Server::start(&config(&receiver), &flags(scene.name, &postgres.url()))?;
    receiver.wait_for(1, true)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    postgres.sql("UPDATE kvouch_checkpoint SET state = '\\xff' WHERE key = 'group:damaged'")?;
    server.launch()?;
    receiver.wait_for(2, true)?;
    assert_eq!(Vec::from_iter(pages(&receiver).iter().map(|page| &page["state"])), ["firing"; 2]);
    Ok(())
}

#[test]
fn one_groups_rows_that_the_store_refuses_hold_up_no_others() -> Result<()> {
    let (scene, postgres, receiver) = (Scene::backlog("refused", 5, 5)?, Postgres::start()?, Webhook::start(None)?);
    let groups = Vec::from_iter((0..8).map(|number| format!("refused-{number}")));
    groups.iter().try_for_each(|group| scene.kafka.commit(group, scene.name, &[(0, 5)]))?;
    let flags = flags(scene.name, &postgres.url()).replace("-g refused", "-g refused-*");
    let server = Server::start(&config(&receiver), &flags)?;
    postgres.sql("ALTER TABLE kvouch_trail ADD CONSTRAINT odd CHECK (kind <> 'alert' OR group_id <> 'refused-3')")?;
    scene.produce(5)?;
    let stored = || {
        Ok::<_, anyhow::Error>(
            postgres
                .sql("SELECT COUNT(*) FROM kvouch_trail WHERE kind = 'alert' AND topic = 'refused'")?
                .trim()
                .to_owned(),
        )
    };
    wait_until("all page, and the others are stored", || Ok(pages(&receiver).len() == 8 && stored()? == "7"))?;
    receiver.wait_for_alert(&[("alert", "store_unavailable"), ("state", "firing")])?;
    postgres.sql("ALTER TABLE kvouch_trail DROP CONSTRAINT odd")?;
    wait_until("the last is stored", || Ok(stored()? == "8"))?;
    server.wait_until_settled(&postgres.url())
}

#[test]
fn a_server_whose_store_is_corrupt_pages_and_leaves_the_file_alone() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("corrupt-store", 5, 0)?, Webhook::start(None)?);
    let mut server = Server::prepare(&config(&receiver), &flags(scene.name, "kvouch.db"), Vec::new())?;
    let (store, damage) = (server.scratch.path().join("kvouch.db"), [7; 8192]);
    std::fs::write(&store, damage)?;
    server.launch()?;
    receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    receiver.wait_for_alert(&[("alert", "store_unavailable"), ("state", "firing")])?;
    assert_eq!(std::fs::read(store)?, damage);
    Ok(())
}

#[test]
fn a_mirror_pages_while_the_store_is_stopped() -> Result<()> {
    let (copies, mut postgres, receiver) = (Copies::new("storeless-copy")?, Postgres::start()?, Webhook::start(None)?);
    let mirror = "mirrors: [{source: {topic: storeless-copy}, target: {topic: A.storeless-copy}, grace: 2s}]";
    let server = Server::start(&format!("{}\n{mirror}", config(&receiver)), &flags("storeless-copy", &postgres.url()))?;
    server.until("mirrors", &[], |mirror| mirror["status"] == "caught_up")?;
    postgres.stop()?;
    copies.write(0..10)?;
    receiver.wait_for_alert(&[("alert", "mirror_stalled"), ("state", "firing")]).map(drop)
}

#[test]
fn slow_reads_of_the_api_hold_up_no_commit() -> Result<()> {
    let (scene, postgres, receiver) = (Scene::backlog("slow-reads", 5, 5)?, Postgres::start()?, Webhook::start(None)?);
    let server = Server::start(&config(&receiver), &flags(scene.name, &postgres.url()))?;
    server.sweeps(1)?;
    postgres.sql(
        "ALTER TABLE kvouch_point_quarter RENAME TO quarters; INSERT INTO quarters VALUES (0, 0, 0);
         CREATE VIEW kvouch_point_quarter AS SELECT * FROM quarters WHERE (SELECT pg_sleep(600)) IS NOT NULL",
    )?;
    for _ in 0..10 {
        let url = server.url("/api/v1/history");
        std::thread::spawn(move || super::server::get(&url, &[("group", "slow-reads"), ("topic", "slow-reads")]).ok());
    }
    wait_until("a read is under way", || {
        Ok(!postgres.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")?.trim().is_empty())
    })?;
    scene.produce(5)?;
    server.wait_until_settled(&postgres.url())?;
    assert!(!server.log().contains("can't be stored"));
    Ok(())
}

#[test]
fn after_a_clean_stop_a_copy_of_the_sqlite_file_alone_is_whole() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("whole-file", 5, 1)?, Webhook::start(None)?);
    let mut server = Server::start(&config(&receiver), &flags(scene.name, "kvouch.db"))?;
    let page = receiver.wait_for(1, true)?.remove(0).body;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    let copy = server.scratch.path().join("copy.db");
    std::fs::copy(server.scratch.path().join("kvouch.db"), &copy)?;
    assert_eq!(run(kvouch().args(["trail", "--type", "alert", "--store"]).arg(copy))?.objects()?, [page]);
    Ok(())
}

#[test]
fn a_server_that_keeps_crashing_still_times_a_stall() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("crash-loop", 5, 5)?, Webhook::start(None)?);
    let flags = format!("-b {} -g {} --sla 1h --stall-after 12s", shared().bootstrap(), scene.name);
    let mut server = Server::start(&config(&receiver), &flags)?;
    server.sweeps(1)?;
    scene.produce(5)?;
    wait_until("it pages", || {
        server.end(Signal::KILL)?;
        server.launch()?;
        server.sweeps(3)?;
        Ok(!pages(&receiver).is_empty())
    })
}

#[test]
fn a_receiver_that_is_renamed_after_a_crash_gets_the_end_of_what_it_was_told() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("renamed-late", 5, 1)?, Webhook::start(None)?);
    let mut server = Server::start(&config(&receiver), &flags(scene.name, "kvouch.db"))?;
    let page = receiver.wait_for_alert(&[("alert", "backlog_at_risk"), ("state", "firing")])?;
    server.wait_until_settled("kvouch.db")?;
    server.end(Signal::KILL)?;
    let renamed = format!("notify: [{{name: on-call, webhook: '{}', topic: another}}]", receiver.url());
    server.write_config(&renamed)?;
    scene.commit(&[(0, 5)])?;
    server.launch()?;
    receiver.wait_for_alert(&[("id", page["id"].as_str().unwrap_or_default()), ("state", "resolved")]).map(drop)
}

#[test]
fn a_page_that_a_restored_backup_takes_for_sent_is_sent_again() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("restored-backup", 5, 5)?, Webhook::start(None)?);
    let mut server = Server::prepare("", &format!("-b {} -g {}", shared().bootstrap(), scene.name), Vec::new())?;
    let folder = server.scratch.path().to_owned();
    let requests = rusqlite::Connection::open(folder.join("requests.db"))?;
    let overdue = "INSERT INTO request VALUES ('2020-01-01T00:00:00Z')";
    requests.execute_batch(&format!("CREATE TABLE request (due_at TEXT); {overdue}"))?;
    server.write_config(&format!(
        "{}\ndatabases: {{requests: 'sqlite:requests.db'}}\n\
         slas: [{{deadline_query: {{database: requests, query: 'SELECT MIN(due_at) FROM request'}}}}]",
        config(&receiver)
    ))?;
    server.launch()?;
    server.wait_until_settled("kvouch.db")?;
    assert_eq!(
        run(kvouch().args(["store", "backup", "backup.db", "--store", "kvouch.db"]).current_dir(&folder))?.code,
        HOLDS
    );
    requests.execute_batch("DELETE FROM request")?;
    receiver.wait_for_alert(&[("alert", "open_deadline"), ("outcome", "recovered")])?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));

    requests.execute_batch(overdue)?;
    std::fs::copy(folder.join("backup.db"), folder.join("kvouch.db"))?;
    server.launch()?;
    let states = Vec::from_iter(receiver.wait_for(3, true)?.into_iter().map(|post| post.body["state"].clone()));
    assert_eq!(states, ["firing", "resolved", "firing"]);
    Ok(())
}

#[test]
fn a_server_on_a_new_store_pages_for_a_reset_shortly_before_its_start() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("reset-unwatched", 100, 0)?, Webhook::start(None)?);
    let consumer = scene.kafka.consume(scene.consumer())?;
    scene.wait_for_commits(100)?;
    drop(consumer);
    scene.produce(200)?;
    scene.commit(&[(0, 300)])?;
    let _server = Server::start(&config(&receiver), &flags(scene.name, "kvouch.db"))?;
    receiver.wait_for_alert(&[("alert", "commit_jumped"), ("severity", "page")]).map(drop)
}

#[test]
fn a_group_that_began_just_before_a_crash_is_missed_once_it_is_deleted() -> Result<()> {
    let (scene, receiver) = (Scene::new("young-group", 1)?, Webhook::start(None)?);
    let mut server = Server::start(&config(&receiver), &flags(scene.name, "kvouch.db"))?;
    let consumer = scene.kafka.consume(scene.consumer())?;
    server.until("lag", &[], |lag| lag["status"] == "never_committed" || lag["status"] == "caught_up")?;
    scene.produce(5)?;
    server.until("lag", &[], |lag| lag["partitions"][0]["committed"] == 5)?;
    server.sweeps(1)?;
    server.end(Signal::KILL)?;
    drop(consumer);
    wait_until("the group is deleted", || Ok(scene.kafka.delete_groups(&[scene.name.into()]).is_ok()))?;
    server.launch()?;
    receiver.wait_for_alert(&[("alert", "commits_vanished"), ("severity", "page")]).map(drop)
}

#[test]
fn a_group_that_is_deleted_and_returns_at_the_end_while_the_server_is_stopped_pages() -> Result<()> {
    let (scene, receiver) = (Scene::backlog("deleted-unwatched", 100, 0)?, Webhook::start(None)?);
    let consumer = scene.kafka.consume(scene.consumer())?;
    scene.wait_for_commits(100)?;
    let mut server = Server::start(&config(&receiver), &flags(scene.name, "kvouch.db"))?;
    server.sweeps(1)?;
    assert_eq!(server.end(Signal::TERM)?, Some(HOLDS));
    drop(consumer);
    scene.produce(200)?;
    wait_until("the group is deleted", || Ok(scene.kafka.delete_groups(&[scene.name.into()]).is_ok()))?;
    let _consumer = scene.kafka.consume(scene.consumer().config("auto.offset.reset", "latest"))?;
    wait_until("it has committed a new record", || Ok(scene.produce(1).and(scene.kafka.committed(scene.name))? > 300))?;
    server.launch()?;
    let page = receiver.wait_for_alert(&[("alert", "commit_jumped"), ("severity", "page")])?;
    assert!(
        page["reason"].as_str().is_some_and(|reason| reason.contains("deleted") && reason.contains("offsets 100-"))
    );
    Ok(())
}
