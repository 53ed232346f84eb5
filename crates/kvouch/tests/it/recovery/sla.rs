//! An SLA whose deadline comes from the user's database.

use anyhow::Result;
use serde_json::json;

use super::incident::Incident;
use crate::harness::{HOLDS, INCONCLUSIVE, VIOLATION, kvouch, run, shared};

#[test]
fn an_open_deadline_in_the_database_counts_at_zero_lag() -> Result<()> {
    let incident = Incident::new("erasures", 3)?;
    shared().driver().commit("erasures", "erasures", &[(0, 3)])?;
    let query = json!({ "database": "requests", "query": "SELECT MIN(due) FROM request WHERE NOT done" });
    incident.configure(json!({ "databases": { "requests": "sqlite:requests.db" }, "slas": [{ "deadline_query": query, "min_headroom": "3d" }] }))?;
    let due_in =
        |days: i32| format!("INSERT INTO request VALUES (strftime('%Y-%m-%dT%H:%M:%SZ', 'now', '{days} days'), 0)");
    let timeline = [
        (String::new(), INCONCLUSIVE, "no such table"),
        ("CREATE TABLE request (due, done)".into(), HOLDS, ""),
        (due_in(10), HOLDS, ""),
        (due_in(2), VIOLATION, "still open in the database is in"),
        (due_in(-1), VIOLATION, "passed"),
        ("UPDATE request SET done = 1".into(), HOLDS, ""),
        ("INSERT INTO request VALUES ('2099-01-01 00:00:00', 0)".into(), INCONCLUSIVE, "with its zone"),
    ];
    for (sql, code, reason) in timeline {
        incident.sqlite("requests.db", &sql)?;
        let lag = run(kvouch()
            .args(["lag", "-g", "erasures", "--sample", "1s", "-o", "json", "--config"])
            .arg(incident.files.path("kvouch.yaml")))?;
        let report = lag.objects()?.into_iter().find(|object| object["type"] == "lag").unwrap_or_default();
        assert!(lag.code == code && report["total_lag"] == 0 && report["reason"].to_string().contains(reason), "{sql}");
    }
    Ok(())
}
