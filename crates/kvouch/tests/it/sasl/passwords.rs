//! PLAIN and SCRAM, and the mistakes that are common to all mechanisms.

use std::time::Instant;

use anyhow::Result;

use super::*;
use crate::harness::{BAD_USAGE, COULD_NOT_RUN};

fn librdkafka(mechanism: &str, user: &str, password: &str) -> String {
    format!("sasl.mechanisms={mechanism}\nsasl.username={user}\nsasl.password={password}")
}

fn java(mechanism: &str, options: &str) -> String {
    let module = if mechanism == "PLAIN" { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
    format!("sasl.mechanism={mechanism}\nsasl.jaas.config={SECURITY}.{module} required \\\n  {options};")
}

fn logs_in_only_with(mechanism: &str, password: &str) -> Result<()> {
    let tuning = "sasl.kerberos.service.name=kafka\nsasl.login.refresh.window.factor=0.8\nsasl.login.class=";
    let in_java = java(mechanism, &format!("username=\"alice\" \\\n  password=\"{password}\""));
    for properties in [format!("{in_java}\n{tuning}"), librdkafka(mechanism, "alice", password)] {
        assert_logged_in(&Client::new(PASSWORDS, &properties)?.lag()?, &format!("{mechanism} as alice"));
    }
    let wrong = Client::new(PASSWORDS, &librdkafka(mechanism, "alice", "hush-wrong"))?.lag()?;
    assert_fails(&wrong, COULD_NOT_RUN, &[mechanism, "alice: wrong user name or password", "hint:"]);
    Ok(())
}

#[test]
fn plain_takes_the_right_password_in_both_spellings() -> Result<()> {
    logs_in_only_with("PLAIN", "hush-plain")
}

#[test]
fn kafka3_scram_takes_the_right_password_in_both_spellings() -> Result<()> {
    logs_in_only_with("SCRAM-SHA-256", "hush-256")?;
    logs_in_only_with("SCRAM-SHA-512", "hush-512")
}

#[test]
fn kafka3_scram_hashes_a_password_as_it_is() -> Result<()> {
    let client = Client::new(PASSWORDS, &librdkafka("SCRAM-SHA-256", "carol", "${env:PASSWORD}"))?;
    assert_logged_in(&client.lag_with(|command| command.env("PASSWORD", UNPREPARED.0))?, "SCRAM-SHA-256 as carol");
    Ok(())
}

#[test]
fn a_password_may_hold_quotes_or_come_from_a_file_or_a_flag() -> Result<()> {
    let quoted = Client::new(PASSWORDS, &java("PLAIN", r#"username=bob /* why */ password=" hush\\"; ""#))?;
    assert_logged_in(&quoted.lag()?, "PLAIN as bob");

    let secrets = quoted.files.write("secrets", "kafka=hush-plain")?;
    let options = format!(r#"username="alice" password="${{file:{}:kafka}}""#, secrets.display());
    assert_logged_in(&Client::new(PASSWORDS, &java("PLAIN", &options))?.lag()?, "PLAIN as alice");

    let overridden =
        quoted.lag_with(|command| command.args(["-X", "sasl.username=alice", "-X", "sasl.password=hush-plain"]))?;
    assert_logged_in(&overridden, "PLAIN as alice");
    Ok(())
}

#[test]
fn latin_1_is_an_error_only_in_a_value_that_is_used() -> Result<()> {
    let client = Client::new(PASSWORDS, "")?;
    let lag_with_line = |line: &str| {
        let login = librdkafka("PLAIN", "alice", "hush-plain");
        let text = format!("# José's\ngroup.id=café\nsecurity.protocol=SASL_PLAINTEXT\n{login}\n{line}\n");
        client.files.write("client.properties", text.chars().map(|c| c as u8).collect::<Vec<_>>())?;
        client.lag()
    };
    assert_logged_in(&lag_with_line("")?, "PLAIN as alice");
    let words = ["client.properties:7: sasl.password", "not UTF-8", "iconv"];
    assert_fails(&lag_with_line("sasl.password=hush-é")?, BAD_USAGE, &words);

    let secrets = client.files.write("secrets", b"other=\xe9\nkafka=hush-\xe9")?;
    let run = lag_with_line(&format!("sasl.password=${{file:{}:kafka}}", secrets.display()))?;
    assert_fails(&run, BAD_USAGE, &["secrets:2 is not UTF-8", "iconv"]);
    Ok(())
}

#[test]
fn a_listener_without_the_mechanism_or_without_sasl_is_named() -> Result<()> {
    let login = librdkafka("PLAIN", "alice", "hush-plain");
    assert_fails(&Client::new(TOKENS, &login)?.lag()?, COULD_NOT_RUN, &["does not offer PLAIN; it offers OAUTHBEARER"]);
    let without = Client::new("PLAINTEXT", &login)?.lag()?;
    assert_fails(&without, COULD_NOT_RUN, &["does not use SASL", "security.protocol=PLAINTEXT"]);
    Ok(())
}

#[test]
fn sasl_settings_that_cannot_be_honoured_are_refused() -> Result<()> {
    let plain = librdkafka("PLAIN", "alice", "hush-plain");
    for (properties, expected) in [
        ("sasl.mechanism=GSSAPI".into(), "does not support Kerberos"),
        ("sasl.kerberos.service.name=kafka".into(), "sasl.mechanism is not set, which means Kerberos"),
        ("sasl.mechanism=PLAIN\nsasl.username=alice".into(), "needs a password"),
        (java("SCRAM-SHA-256", "username=a password=hush tokenauth=true"), "delegation tokens"),
        (java("PLAIN", "username=a password=hush colour=hush"), "option colour"),
        (java("PLAIN", "username=a password=\"hush"), "a quote is not closed"),
        (format!("{plain}\nsasl.jaas.config=com.example.Vault required key=hush;"), "can't run Java code"),
        (format!("{plain}\nsasl.client.callback.handler.class=com.example.Vault"), "can't run Java code"),
        ("sasl.mechanism=PLAIN\nsasl.username=alice\nsasl.pasword=hush".into(), "write sasl.password"),
    ] {
        assert_fails(&Client::new(PASSWORDS, &properties)?.lag()?, BAD_USAGE, &[expected]);
    }
    Ok(())
}

#[test]
fn a_watch_outlives_its_sasl_sessions() -> Result<()> {
    let client = Client::new(PASSWORDS, &librdkafka("PLAIN", "alice", "hush-plain"))?;
    let watch = client.watch()?;
    watch.next()?;
    let started = Instant::now();
    assert_unbroken(&watch, || started.elapsed() > 2 * REAUTH)
}

#[test]
fn a_failed_login_names_what_may_have_been_misread_in_the_password() -> Result<()> {
    for (password, cause) in [("hush-grün", "Latin-1"), ("hush\\plain", "backslash")] {
        let wrong = Client::new(PASSWORDS, &librdkafka("PLAIN", "alice", password))?.lag()?;
        assert_fails(&wrong, COULD_NOT_RUN, &["wrong user name or password", cause]);
    }
    Ok(())
}
