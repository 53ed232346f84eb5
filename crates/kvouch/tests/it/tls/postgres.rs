//! TLS to PostgreSQL. Each setting must succeed or fail as it does for `psql`, and so for libpq.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use kvouch_testbed::{Postgres, prerequisites};
use serde_json::json;

use crate::harness::{HOLDS, run};
use crate::recovery::incident::Incident;

/// As in PostgreSQL's manual, the hosts are only in the common names.
const CERTIFICATES: &str = "
    for ca in ca other; do openssl req -x509 -newkey rsa:2048 -nodes -keyout $ca.key -out $ca.crt -subj /CN=$ca -days 2; done
    for name in localhost tester; do
      openssl req -new -newkey rsa:2048 -nodes -keyout $name.key -out $name.csr -subj /CN=$name
      openssl x509 -req -in $name.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out $name.crt -days 2
    done";

#[test]
fn the_store_and_users_databases_use_tls_as_libpq_does() -> Result<()> {
    prerequisites::OPENSSL.ensure()?;
    let (incident, mut postgres) = (Incident::new("postgres-tls", 1)?, Postgres::start()?);
    let folder = incident.files.path("");
    ensure!(run(Command::new("sh").args(["-ec", CERTIFICATES]).current_dir(&folder))?.code == 0, "openssl failed");
    for (name, file) in [("server.crt", "localhost.crt"), ("server.key", "localhost.key"), ("root.crt", "ca.crt")] {
        postgres.write_file(name, &fs::read(folder.join(file))?)?;
    }
    for sql in [
        "CREATE DATABASE encrypted",
        "CREATE DATABASE plain",
        "CREATE DATABASE certified",
        "ALTER SYSTEM SET ssl = on",
        "ALTER SYSTEM SET ssl_ca_file = 'root.crt'",
    ] {
        postgres.sql(sql)?;
    }
    let rules = "hostssl encrypted all all trust\nhostnossl plain all all trust\nhostssl certified all all cert\nhost postgres all all trust\n";
    postgres.write_file("pg_hba.conf", rules.as_bytes())?;
    postgres.stop().and_then(|()| postgres.resume())?;

    let url = |host: &str, rest: &str| format!("postgres://tester@{host}:{}/{rest}", postgres.address().port());
    let (by_name, by_address) = (|rest| url("localhost", rest), |rest| url("127.0.0.1", rest));
    let verifying = [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", "other.crt")];
    let cases: [(_, &[_], _); 14] = [
        // the URL, variables, and whether it is encrypted if it connects
        (by_address("postgres"), &[], Some("t")),
        (by_address("postgres?sslmode=prefer"), &[], Some("t")),
        (by_address("postgres?sslmode=disable"), &[], Some("f")),
        (by_address("plain"), &[], Some("f")),
        (by_address("encrypted?sslmode=allow"), &[], Some("t")),
        (by_address("encrypted?sslmode=require"), &[], Some("t")),
        (by_address("plain?sslmode=require"), &[], None),
        (by_address("encrypted?sslmode=require&sslrootcert=other.crt"), &[], None),
        (by_address("encrypted?sslmode=verify-ca&sslrootcert=ca.crt"), &[], Some("t")),
        (by_address("encrypted?sslmode=verify-full&sslrootcert=ca.crt"), &[], None),
        (by_name("postgres"), &verifying, None),
        (by_name("postgres?sslrootcert=ca.crt"), &verifying, Some("t")),
        (by_name("certified?sslmode=require"), &[], None),
        (by_name("certified?sslmode=require&sslcert=tester.crt&sslkey=tester.key"), &[], Some("t")),
    ];
    let query = "SELECT CASE WHEN ssl THEN 't' ELSE 'f' END AS ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    for (number, (url, variables, expected)) in cases.iter().enumerate() {
        let mut psql = Command::new("psql");
        let libpq = run(psql.args(["-XtA", url, "-c", query]).envs(variables.iter().copied()).current_dir(&folder))?;
        assert_eq!((libpq.code == 0).then(|| libpq.stdout.trim()), *expected, "psql: {url}");
        let check = json!({ "database": "pg", "query": query, "reveal": "ssl" });
        incident.configure(json!({ "databases": { "pg": url }, "checks": { "tls": check } }))?;
        incident.start(&format!("run-{number}"), 1, json!({ "/reconciliation/checks": ["tls"] }))?;
        let ours = run(incident.command(&format!("verdict run-{number} -o json")).envs(variables.iter().copied()))?;
        assert_eq!(ours.objects()?[0]["checks"][0]["examples"][0]["actual"]["ssl"].as_str(), *expected, "{url}");
    }
    let store = by_name("certified?sslmode=verify-full&sslrootcert=ca.crt&sslcert=tester.crt&sslkey=tester.key");
    incident.ask(HOLDS, &format!("start run-0.yaml --store {store}")).map(drop)
}
